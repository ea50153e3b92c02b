# The Python package's tests run this, with a package that they compile.
find_library(torch_c10 c10 PATHS ${HOTROW_TORCH}/lib NO_DEFAULT_PATH NO_CACHE REQUIRED)
add_executable(hotrow-serve-package serve_package.cpp)
target_compile_options(hotrow-serve-package PRIVATE -O0)
target_link_libraries(hotrow-serve-package PRIVATE hotrow_shared hotrow_torch pytorch ${torch_c10}
                                                   Threads::Threads)
# A package for CUDA needs all of PyTorch, and has no path to it.
find_library(torch_whole torch PATHS ${HOTROW_TORCH}/lib NO_DEFAULT_PATH NO_CACHE REQUIRED)
target_link_libraries(hotrow-serve-package PRIVATE -Wl,--no-as-needed ${torch_whole})
# PyTorch may bring a newer C++ library than the compiler's.
target_link_options(hotrow-serve-package PRIVATE LINKER:--allow-shlib-undefined)

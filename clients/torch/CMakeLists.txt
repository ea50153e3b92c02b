# libhotrow_torch: the PyTorch operator for processes without Python.
find_path(torch_headers torch/csrc/stable/c/shim.h PATHS ${HOTROW_TORCH}/include
          NO_DEFAULT_PATH NO_CACHE REQUIRED)
find_library(torch_cpu torch_cpu PATHS ${HOTROW_TORCH}/lib NO_DEFAULT_PATH NO_CACHE REQUIRED)

add_library(pytorch INTERFACE)
target_include_directories(pytorch SYSTEM INTERFACE ${torch_headers})
target_compile_options(pytorch INTERFACE -fexceptions -frtti)
target_link_libraries(pytorch INTERFACE ${torch_cpu})

add_library(hotrow_torch SHARED call.cpp operator.cpp plan.cpp reader.cpp stream.cpp)
target_link_libraries(hotrow_torch PRIVATE hotrow_shared PkgConfig::JANSSON pytorch ${CMAKE_DL_LIBS})
target_include_directories(hotrow_torch PUBLIC include)
target_compile_definitions(hotrow_torch PRIVATE TORCH_TARGET_VERSION=0x020a000000000000) # 2.10
set_target_properties(hotrow_torch PROPERTIES INSTALL_RPATH $ORIGIN)

# Only when asked for, so that no package depends on PyTorch.
include(GNUInstallDirs)
install(TARGETS hotrow_torch LIBRARY COMPONENT torch EXCLUDE_FROM_ALL)
install(DIRECTORY include/ TYPE INCLUDE COMPONENT torch EXCLUDE_FROM_ALL)

# In a build without CUDA, views on a GPU are tested on an emulator: see include/cuda_runtime.h.
set(cuda ${PROJECT_SOURCE_DIR}/kernels/cuda)
file(GLOB kernels CONFIGURE_DEPENDS ${cuda}/attached/*.cu)
list(APPEND kernels ${cuda}/lookup/replicate.cu ${cuda}/runtime/driver.cu ${cuda}/runtime/errors.cu
                    ${cuda}/runtime/kernel.cu ../support/gpu/gpu.cu)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "-w;-xc++;-includecuda_runtime.h")

# Sanitizers cannot follow its fibers.
add_library(hotrow_emulator OBJECT fibers.cpp runtime.cpp ${kernels})
target_include_directories(hotrow_emulator SYSTEM PRIVATE include)
target_compile_options(hotrow_emulator PRIVATE -O1 -fno-sanitize=all -fno-strict-aliasing
                                               -D__CUDACC__ -UHOTROW_CHECKED -DHOTROW_CHECKED=0)
target_link_libraries(hotrow-tests PRIVATE hotrow_emulator stdc++)

add_executable(hotrowd-emulated ${PROJECT_SOURCE_DIR}/daemon/main.c daemon.c)
target_link_libraries(hotrowd-emulated PRIVATE hotrow_service)
target_link_options(hotrowd-emulated PRIVATE LINKER:--wrap=backend_open_devices)
add_dependencies(hotrow-tests hotrowd-emulated)

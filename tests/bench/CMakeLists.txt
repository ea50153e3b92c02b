# hotrow-perf. The harness is a library of its own, so that the unit tests can run it.
set(HOTROW_CCCL_DIR "" CACHE PATH "CCCL 3.2 or newer, whose DeviceTopK is a peer in the benchmark")

file(GLOB sources CONFIGURE_DEPENDS harness/*.c)
if(HOTROW_HAS_CUDA)
  list(APPEND sources ${CMAKE_CURRENT_SOURCE_DIR}/cuda/floors.cu)
  file(GLOB cuda_peers CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/cuda/*.cu)
  list(REMOVE_ITEM cuda_peers ${sources})
  list(APPEND cuda_peers ${PROJECT_SOURCE_DIR}/tests/support/gpu/gpu.cu)
endif()
add_library(hotrow_harness STATIC ${sources})
target_compile_options(hotrow_harness PUBLIC ${hotrow_cuda_options})
target_link_libraries(hotrow_harness PUBLIC hotrow_engine)
target_link_libraries(hotrow-tests PRIVATE hotrow_harness)

file(GLOB sources CONFIGURE_DEPENDS *.c cases/*.c)
add_executable(hotrow-perf ${sources} ../support/engine/inspect.c ../support/trace.c
                           ../support/s3fifo.c ../support/redis/certificates.c ../support/redis/cluster.c
                           ../support/redis/cluster_commands.c ${cuda_peers})
target_link_libraries(hotrow-perf PRIVATE hotrow_harness hotrow_cli)
add_dependencies(hotrow-perf hotrowd hotrow_shared)

# CUDA peers see HOTROW_HAS_CCCL, and that CCCL's headers before the toolkit's own.
if(HOTROW_HAS_CUDA AND HOTROW_CCCL_DIR)
  find_path(cccl_include cub/device/device_topk.cuh PATHS ${HOTROW_CCCL_DIR} NO_DEFAULT_PATH
            PATH_SUFFIXES include include/cccl targets/x86_64-linux/include
                          targets/x86_64-linux/include/cccl NO_CACHE REQUIRED)
  set_source_files_properties(${cuda_peers} PROPERTIES INCLUDE_DIRECTORIES ${cccl_include})
endif()
target_compile_definitions(hotrow-perf PRIVATE HOTROW_HAS_CCCL=$<BOOL:${cccl_include}>)

set(python ${PROJECT_SOURCE_DIR}/clients/python)
file(GLOB peers CONFIGURE_DEPENDS peers/*.py ${python}/examples/dlrm.py)
foreach(peer IN LISTS peers)
  get_filename_component(name ${peer} NAME)
  configure_file(${peer} ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/peers/${name} COPYONLY)
endforeach()
file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${python}/src ${python}/src/*.py)
foreach(module IN LISTS modules)
  configure_file(${python}/src/${module} ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/peers/${module} COPYONLY)
endforeach()

add_test(NAME bench.small COMMAND hotrow-perf --backend cpu --small --warmup 0 --repeat 0)
schedule(bench.small bench.small cpu bench)

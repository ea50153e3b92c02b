# libhotrow and the hotrow command.
file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS c/*.c)
add_library(hotrow_client_objects OBJECT ${library_sources})
target_link_libraries(hotrow_client_objects PUBLIC hotrow_gpu_lookup PkgConfig::JANSSON Threads::Threads
                                                   ${CMAKE_DL_LIBS})
target_include_directories(hotrow_client_objects PUBLIC c/include)

add_library(hotrow_client STATIC)
target_link_libraries(hotrow_client PUBLIC hotrow_client_objects)

set(exports ${CMAKE_CURRENT_SOURCE_DIR}/c/exports.map)
add_library(hotrow_shared SHARED)
target_link_libraries(hotrow_shared PRIVATE hotrow_client_objects)
target_include_directories(hotrow_shared INTERFACE
                           $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/c/include>)
target_link_options(hotrow_shared PRIVATE LINKER:--version-script=${exports})
set_target_properties(hotrow_shared PROPERTIES OUTPUT_NAME hotrow VERSION ${PROJECT_VERSION}
                                               EXPORT_NAME hotrow
                                               SOVERSION 0 LINK_DEPENDS ${exports})

# The load generator. Without hiredis it has no Redis baseline.
hotrow_layer(hotrow_load cli/loadtest/generator LINKS hotrow_client hotrow_redis_client)

hotrow_layer(hotrow_cli cli EXCEPT cli/main.c|cli/loadtest/generator/
                        LINKS hotrow_load hotrow_redis)

add_executable(hotrow cli/main.c)
target_link_libraries(hotrow PRIVATE hotrow_cli)

set(HOTROW_TORCH "" CACHE PATH "PyTorch's folder, with include and lib, for libhotrow_torch")
if(HOTROW_TORCH)
  add_subdirectory(torch)
endif()

if(HOTROW_TESTS)
  # The manual's example is built as it stands there, against the shared library.
  set(manual ${PROJECT_SOURCE_DIR}/docs/reference/c-client.md)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${manual})
  file(READ ${manual} manual_text)
  string(REGEX MATCH "```c\n([^`]*)```" fenced "${manual_text}")
  file(CONFIGURE OUTPUT example.c CONTENT "${CMAKE_MATCH_1}" @ONLY)
  add_executable(hotrow-example ${CMAKE_CURRENT_BINARY_DIR}/example.c)
  target_link_libraries(hotrow-example PRIVATE hotrow_shared)

  enable_testing()
  add_test(NAME client_library COMMAND ${PROJECT_SOURCE_DIR}/tests/system/scripts/test_library.sh
                                       $<TARGET_FILE:hotrow_shared>)
  set_tests_properties(client_library PROPERTIES LABELS cpu)
endif()

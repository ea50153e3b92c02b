# Every suite is one file, test_<name>.c, and all of them link into one program, hotrow-tests.
pkg_check_modules(CHECK REQUIRED IMPORTED_TARGET check)

file(GLOB_RECURSE support CONFIGURE_DEPENDS support/*.c)
list(FILTER support EXCLUDE REGEX "/faulty\\.c$")
file(GLOB_RECURSE once CONFIGURE_DEPENDS unit/test_*.c)
file(GLOB_RECURSE per_backend CONFIGURE_DEPENDS conformance/test_*.c engine/test_*.c)
file(GLOB_RECURSE system CONFIGURE_DEPENDS system/test_*.c)

include(suites.cmake)
foreach(file IN LISTS system)
  string(REGEX REPLACE "^.*/test_(.*)\\.c$" "\\1" name ${file})
  if(name IN_LIST system_per_backend)
    list(APPEND per_backend ${file})
  else()
    list(APPEND once ${file})
  endif()
endforeach()

add_executable(hotrow-tests ${support} ${once} ${per_backend})
target_link_libraries(hotrow-tests PRIVATE hotrow_service hotrow_client hotrow_cli PkgConfig::CHECK)
target_link_options(hotrow-tests PRIVATE LINKER:--wrap=_tcase_add_test) # See support/parts.c.
set_source_files_properties(${per_backend} PROPERTIES COMPILE_DEFINITIONS SUITE_PER_BACKEND=1)
add_dependencies(hotrow-tests hotrowd hotrowd-faulty hotrow)
# For support/engine/topk_spy.c and support/engine/watch.c.
foreach(function pthread_rwlock_wrlock router_note_ping slabs_take slabs_give)
  target_link_options(hotrow-tests PRIVATE LINKER:--wrap=${function})
endforeach()
# For support/engine/disk_spy.c.
foreach(function malloc calloc realloc reallocarray aligned_alloc strdup strndup)
  target_link_options(hotrow-tests PRIVATE LINKER:--wrap=${function})
endforeach()

if(HOTROW_HAS_CUDA)
  target_sources(hotrow-tests PRIVATE support/gpu/gpu.cu)
else()
  add_subdirectory(emulator)
endif()

add_executable(hotrowd-faulty ../daemon/main.c support/faulty/faulty.c)
target_link_libraries(hotrowd-faulty PRIVATE hotrow_service)
target_link_options(hotrowd-faulty PRIVATE LINKER:--wrap=backend_open_devices)

if(HOTROW_SANITIZE MATCHES "thread")
  set(size --small)
endif()

file(COPY samples DESTINATION ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})

# Gives a test its labels, and the place and the room that suites.cmake asks for. A suite takes two
# of CTest's slots and one that mostly waits takes one, so an odd number leaves room for the latter.
function(schedule test name)
  set(labels ${ARGN})
  set(slots 2)
  if(name IN_LIST slowest OR name IN_LIST slow)
    list(APPEND labels slow)
  endif()
  if(name IN_LIST waiting)
    set(slots 1)
    set_tests_properties(${test} PROPERTIES COST 1)
  elseif(name IN_LIST slowest)
    set_tests_properties(${test} PROPERTIES COST 1000)
  elseif(name IN_LIST slow)
    set_tests_properties(${test} PROPERTIES COST 100)
  endif()
  set_tests_properties(${test} PROPERTIES SKIP_RETURN_CODE 77 LABELS "${labels}" PROCESSORS ${slots})
endfunction()

# Its labels are the backend and the names of its folders.
function(add_suite file backend suffix)
  string(REGEX REPLACE "^.*/test_(.*)\\.c$" "\\1" name ${file})
  file(RELATIVE_PATH path ${CMAKE_CURRENT_SOURCE_DIR} ${file})
  string(REPLACE "/" ";" folders ${path})
  list(POP_BACK folders)
  add_test(NAME ${name}${suffix} COMMAND hotrow-tests --backend ${backend} ${size} ${ARGN} ${name})
  schedule(${name}${suffix} ${name} ${backend} ${folders})
endfunction()

foreach(file IN LISTS once)
  add_suite(${file} cpu "")
endforeach()
foreach(file IN LISTS per_backend)
  string(REGEX REPLACE "^.*/test_(.*)\\.c$" "\\1" name ${file})
  add_suite(${file} cuda .cuda)
  if(name IN_LIST on_several_devices)
    add_suite(${file} cpu .devices --small --devices 4)
    add_suite(${file} cuda .devices.cuda --small --devices 2)
  endif()
  if(file MATCHES "/tests/engine/")
    add_suite(${file} cpu .separate --separate)
    if(HOTROW_SANITIZE MATCHES "thread" AND NOT name IN_LIST threads_differ)
      continue()
    endif()
  endif()
  add_suite(${file} cpu .cpu)
endforeach()

# The fuzzers have a build of their own. This gives clang-tidy their commands.
file(GLOB fuzz_sources CONFIGURE_DEPENDS fuzz/*.c)
add_library(hotrow_fuzz_sources OBJECT EXCLUDE_FROM_ALL ${fuzz_sources})
target_link_libraries(hotrow_fuzz_sources PRIVATE hotrow_service PkgConfig::CHECK)

function(add_script name)
  add_test(NAME ${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/system/scripts/test_${name}.sh
                                ${PROJECT_BINARY_DIR})
  schedule(${name} ${name} cpu system scripts)
endfunction()

add_script(guide)
add_script(layers)
add_script(links)
add_script(row_types)
add_test(NAME row_types.nvcc COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/system/scripts/test_row_types.sh
                                     ${PROJECT_BINARY_DIR} cuda)
schedule(row_types.nvcc row_types cpu system scripts)

# These install the build, which is of no use with sanitizers.
if(NOT HOTROW_SANITIZE)
  foreach(name install units deb promtool)
    add_script(${name})
    set_tests_properties(${name} PROPERTIES RESOURCE_LOCK install)
  endforeach()
endif()

# The Python package's tests take a while, and say nothing new about an instrumented daemon.
if(NOT HOTROW_SANITIZE AND NOT HOTROW_CHECKED)
  add_test(NAME python COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/system/scripts/test_python.sh $<TARGET_FILE:hotrowd>)
  schedule(python python python)
  if(TARGET hotrow_torch)
    add_subdirectory(system/torch)
  endif()
endif()

add_subdirectory(bench)

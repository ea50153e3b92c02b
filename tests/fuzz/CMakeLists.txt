# Each fuzz_<name>.c is a libFuzzer program, hotrow-fuzz-<name>.
pkg_check_modules(CHECK REQUIRED check)

add_library(hotrow_fuzz STATIC fuzz.c mutate.c reader.c scripts.c ../support/files.c ../support/archives.c
                               ../support/daemon/wire.c ../support/daemon/wire_json.c)
target_include_directories(hotrow_fuzz PUBLIC ${CHECK_INCLUDE_DIRS})
set_source_files_properties(blind.c mutate.c ../support/daemon/wire.c ../support/daemon/wire_json.c
                            PROPERTIES COMPILE_OPTIONS -fno-sanitize=fuzzer-no-link)
target_link_libraries(hotrow_fuzz PUBLIC hotrow_service)

add_custom_target(fuzzers)
file(GLOB targets CONFIGURE_DEPENDS fuzz_*.c)
foreach(file IN LISTS targets)
  string(REGEX REPLACE "^.*/fuzz_(.*)\\.c$" "hotrow-fuzz-\\1" name ${file})
  add_executable(${name} ${file} blind.c)
  target_link_libraries(${name} PRIVATE hotrow_fuzz)
  target_link_options(${name} PRIVATE -fsanitize=fuzzer LINKER:--wrap=LLVMFuzzerTestOneInput
                      LINKER:--wrap=__sanitizer_cov_8bit_counters_init
                      LINKER:--wrap=__sanitizer_cov_pcs_init)
  add_dependencies(fuzzers ${name})
endforeach()
target_link_options(hotrow-fuzz-requests PRIVATE LINKER:--wrap=host_memory_check
                    LINKER:--wrap=host_memory_take LINKER:--wrap=host_memory_settle)
target_link_libraries(hotrow-fuzz-numbers PRIVATE hotrow_cli)

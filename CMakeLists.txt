cmake_minimum_required(VERSION 3.22)
project(hotrow VERSION 0.2.0 LANGUAGES C CXX)

set(HOTROW_CUDA AUTO CACHE STRING "Build the CUDA backend: AUTO, ON or OFF")
set(HOTROW_CUDA_ARCHITECTURES "80;90a" CACHE STRING "GPU architectures to compile for, or release")
set(HOTROW_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined or thread")
option(HOTROW_CHECKED "Check every index in the kernels" OFF)
option(HOTROW_FUZZ "Build the fuzzers, with Clang, in place of the tests" OFF)
option(HOTROW_WERROR "Treat warnings as errors" OFF)
option(HOTROW_TESTS "Build the tests and the benchmarks" ON)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_STANDARD 17)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_FLAGS_RELEASE "-O2")
# The only C++ is the wrapper of fast_float, for which no program links the C++ library.
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_LINKER_PREFERENCE_PROPAGATES OFF)
set(CMAKE_CXX_IMPLICIT_LINK_LIBRARIES "")
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

include(kernels/cuda/toolkit.cmake)

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(LIBUV REQUIRED IMPORTED_TARGET libuv)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(INIH REQUIRED IMPORTED_TARGET inih)
pkg_check_modules(LMDB REQUIRED IMPORTED_TARGET lmdb)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash>=0.8)
pkg_check_modules(OPENSSL REQUIRED IMPORTED_TARGET openssl>=3)
pkg_check_modules(ICU REQUIRED IMPORTED_TARGET icu-uc)
pkg_check_modules(ARCHIVE REQUIRED IMPORTED_TARGET libarchive zlib)
pkg_search_module(MSGPACK REQUIRED IMPORTED_TARGET msgpack-c msgpack)
find_package(FastFloat REQUIRED)
find_path(AIO_INCLUDE_DIR libaio.h REQUIRED) # It has no file for pkg-config.
find_library(AIO_LIBRARY aio REQUIRED)
include_directories(SYSTEM ${AIO_INCLUDE_DIR})

# Links a library as a switch of AUTO, ON or OFF says, and sets HOTROW_HAS_<name> to 1 or 0.
function(hotrow_optional target switch name module help)
  set(${switch} AUTO CACHE STRING "${help}: AUTO, ON or OFF")
  unset(${name}_FOUND CACHE)
  if(${switch} STREQUAL "AUTO")
    pkg_check_modules(${name} IMPORTED_TARGET ${module})
  elseif(${switch})
    pkg_check_modules(${name} REQUIRED IMPORTED_TARGET ${module})
  endif()
  target_compile_definitions(${target} PUBLIC HOTROW_HAS_${name}=$<BOOL:${${name}_FOUND}>)
  if(${name}_FOUND)
    target_link_libraries(${target} PUBLIC PkgConfig::${name})
  endif()
endfunction()

# A layer: a static library of the sources in a folder, EXCEPT some, which LINKS only what lies below
# it. A program has all the layers, and would hide a call upward. So each layer is also linked whole
# into an empty program, where such a call is an undefined symbol.
function(hotrow_layer name folder)
  cmake_parse_arguments(PARSE_ARGV 2 layer "" EXCEPT LINKS)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
       ${folder}/*.c ${folder}/*.cpp ${folder}/*.cu)
  if(layer_EXCEPT)
    list(FILTER sources EXCLUDE REGEX "^(${layer_EXCEPT})")
  endif()
  add_library(${name} STATIC ${sources})
  target_link_libraries(${name} PUBLIC ${layer_LINKS})

  add_executable(${name}_alone ${PROJECT_BINARY_DIR}/layers/main.c)
  target_link_libraries(${name}_alone PRIVATE -Wl,--whole-archive ${name} -Wl,--no-whole-archive)
  set_target_properties(${name}_alone PROPERTIES
                        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/layers)
  add_dependencies(check-layers ${name}_alone)
endfunction()
file(CONFIGURE OUTPUT layers/main.c CONTENT "int main(void) { return 0; }\n")
add_custom_target(check-layers)

include_directories(${PROJECT_SOURCE_DIR})
add_compile_definitions(_GNU_SOURCE HOTROW_VERSION="${PROJECT_VERSION}"
                        HOTROW_CHECKED=$<BOOL:${HOTROW_CHECKED}>
                        HOTROW_HAS_CUDA=$<BOOL:${HOTROW_HAS_CUDA}>)

# Pooling promises the same bits everywhere, so the compiler may not fuse a multiply and an add.
set(c_options -ffp-contract=off -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes
              -Wformat=2 -Wundef -Wvla)
list(APPEND c_options -Werror=switch) # A dispatcher may never forget a row type.
if(HOTROW_WERROR)
  list(APPEND c_options -Werror)
endif()
if(HOTROW_FUZZ)
  set(HOTROW_SANITIZE address,undefined,fuzzer-no-link)
  set(CMAKE_C_FLAGS_RELEASE "-O1")
else()
  # A square root that may set errno keeps its loop from being vectorised.
  set(hotrow_kernel_options $<$<COMPILE_LANGUAGE:C>:-O3> $<$<COMPILE_LANGUAGE:C>:-fno-math-errno>)
endif()
if(HOTROW_SANITIZE)
  list(APPEND c_options -fsanitize=${HOTROW_SANITIZE} -fno-sanitize-recover=all
                        -fno-omit-frame-pointer -g1)
  add_link_options(-fsanitize=${HOTROW_SANITIZE})
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C>:${c_options}>")
list(REMOVE_ITEM c_options -Wstrict-prototypes -Wmissing-prototypes)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${c_options};-fno-exceptions;-fno-rtti>")

add_subdirectory(common)
add_subdirectory(protocol)
add_subdirectory(kernels)
add_subdirectory(daemon)
add_subdirectory(clients)
add_subdirectory(packaging)
if(HOTROW_FUZZ)
  add_subdirectory(tests/fuzz)
elseif(HOTROW_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

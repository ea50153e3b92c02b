cmake_minimum_required(VERSION 3.22)
project(hotrow VERSION 0.1.0 LANGUAGES C)

set(HOTROW_CUDA AUTO CACHE STRING "Build the CUDA backend: AUTO, ON or OFF")
set(HOTROW_CUDA_ARCHITECTURES "80;90a" CACHE STRING "GPU architectures to compile for")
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
pkg_search_module(MSGPACK REQUIRED IMPORTED_TARGET msgpack-c msgpack)

include_directories(${PROJECT_SOURCE_DIR})
add_compile_definitions(_GNU_SOURCE HOTROW_VERSION="${PROJECT_VERSION}"
                        HOTROW_CHECKED=$<BOOL:${HOTROW_CHECKED}>
                        HOTROW_HAS_CUDA=$<BOOL:${HOTROW_HAS_CUDA}>)

# Pooling promises the same bits everywhere, so the compiler may not fuse a multiply and an add.
set(c_options -ffp-contract=off -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes
              -Wformat=2 -Wundef -Wvla)
if(HOTROW_WERROR)
  list(APPEND c_options -Werror)
endif()
if(HOTROW_FUZZ)
  set(HOTROW_SANITIZE address,undefined,fuzzer-no-link)
  set(CMAKE_C_FLAGS_RELEASE "-O1")
endif()
if(HOTROW_SANITIZE)
  list(APPEND c_options -fsanitize=${HOTROW_SANITIZE} -fno-sanitize-recover=all
                        -fno-omit-frame-pointer -g)
  add_link_options(-fsanitize=${HOTROW_SANITIZE})
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C>:${c_options}>")

add_subdirectory(protocol)
add_subdirectory(kernels)
add_subdirectory(daemon)
add_subdirectory(clients)
if(HOTROW_FUZZ)
  add_subdirectory(tests/fuzz)
elseif(HOTROW_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

# The client of Redis. Without hiredis it refuses to open.
file(GLOB sources CONFIGURE_DEPENDS ../common/redis/client/*.c ../common/redis/generations.c
                                    ../common/redis/layout.c)
add_library(hotrow_redis STATIC ${sources})
target_link_libraries(hotrow_redis PUBLIC hotrow_protocol PkgConfig::LIBUV)
hotrow_optional(hotrow_redis HOTROW_REDIS HIREDIS hiredis "Work with Redis and Valkey")

file(GLOB_RECURSE sources CONFIGURE_DEPENDS durable/*.c engine/*.c remote/*.c store/*.c
     ../common/base/id_map.c ../common/base/log.c ../common/base/memory/*.c ../common/formats/*.c
     ../common/redis/publish*.c ../common/redis/witness.c)
add_library(hotrow_engine STATIC ${sources})
target_link_libraries(hotrow_engine PUBLIC hotrow_kernels PkgConfig::JANSSON PkgConfig::LMDB
                                           PkgConfig::XXHASH hotrow_redis)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS config/*.c server/*.c service/*.c)
list(FILTER sources EXCLUDE REGEX "/allocator\\.c$")
add_library(hotrow_server STATIC ${sources})
target_link_libraries(hotrow_server PUBLIC hotrow_engine PkgConfig::LIBUV PkgConfig::INIH)
hotrow_optional(hotrow_server HOTROW_SYSTEMD SYSTEMD libsystemd "Work as a systemd service")
hotrow_optional(hotrow_server HOTROW_METRICS MICROHTTPD libmicrohttpd "Serve metrics over HTTP")

add_executable(hotrowd main.c)
target_link_libraries(hotrowd PRIVATE hotrow_server)
if(NOT HOTROW_SANITIZE)
  target_sources(hotrowd PRIVATE service/allocator.c)
  target_link_libraries(hotrowd PRIVATE ${CMAKE_DL_LIBS})
endif()

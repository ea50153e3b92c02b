# The daemon's layers, from the bottom up.
hotrow_layer(hotrow_store store LINKS hotrow_kernels hotrow_formats)
hotrow_layer(hotrow_durable durable LINKS hotrow_store PkgConfig::LMDB)
hotrow_layer(hotrow_remote remote LINKS hotrow_store hotrow_redis)
target_link_libraries(hotrow_store PUBLIC hotrow_remote) # Pending: table.c frees its replica.
hotrow_layer(hotrow_engine engine LINKS hotrow_durable hotrow_remote)
hotrow_layer(hotrow_config config LINKS hotrow_engine PkgConfig::INIH)
hotrow_layer(hotrow_server server LINKS hotrow_config)
hotrow_layer(hotrow_service service EXCEPT service/allocator.c LINKS hotrow_server)
hotrow_optional(hotrow_server HOTROW_SYSTEMD SYSTEMD libsystemd "Work as a systemd service")
hotrow_optional(hotrow_service HOTROW_METRICS MICROHTTPD libmicrohttpd "Serve metrics over HTTP")
target_compile_definitions(hotrow_config PRIVATE HOTROW_HAS_MICROHTTPD=$<BOOL:${MICROHTTPD_FOUND}>)

add_executable(hotrowd main.c)
target_link_libraries(hotrowd PRIVATE hotrow_service)
if(NOT HOTROW_SANITIZE)
  target_sources(hotrowd PRIVATE service/allocator.c)
  target_link_libraries(hotrowd PRIVATE ${CMAKE_DL_LIBS})
endif()

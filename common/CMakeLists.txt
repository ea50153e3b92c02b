# What the daemon and the clients both link.
hotrow_layer(hotrow_base base LINKS Threads::Threads m)
target_link_libraries(hotrow_base PRIVATE FastFloat::fast_float)
set_target_properties(hotrow_base PROPERTIES C_VISIBILITY_PRESET hidden)

hotrow_layer(hotrow_rows rows LINKS hotrow_protocol)
target_compile_options(hotrow_rows PRIVATE ${hotrow_kernel_options})

hotrow_layer(hotrow_formats formats LINKS hotrow_rows PkgConfig::JANSSON PkgConfig::XXHASH
                                    PkgConfig::ICU PkgConfig::ARCHIVE)

# Without hiredis the client refuses to open.
hotrow_layer(hotrow_redis_client redis/client LINKS hotrow_base PkgConfig::LIBUV PkgConfig::OPENSSL)
hotrow_optional(hotrow_redis_client HOTROW_REDIS HIREDIS hiredis "Work with Redis and Valkey")

hotrow_layer(hotrow_redis redis EXCEPT redis/client/ LINKS hotrow_redis_client hotrow_formats)

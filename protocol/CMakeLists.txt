file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(hotrow_protocol STATIC ${sources})
set_target_properties(hotrow_protocol PROPERTIES C_VISIBILITY_PRESET hidden)
target_link_libraries(hotrow_protocol PUBLIC PkgConfig::MSGPACK m)

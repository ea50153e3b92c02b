hotrow_layer(hotrow_protocol ${CMAKE_CURRENT_SOURCE_DIR} LINKS hotrow_base PkgConfig::MSGPACK)
set_target_properties(hotrow_protocol PROPERTIES C_VISIBILITY_PRESET hidden)

# What the wheel hotrow-server holds. A wheel has no links, so libhotrow goes by its soname.
add_custom_target(wheel)
add_dependencies(wheel hotrowd hotrow hotrow_shared)
install(TARGETS hotrowd hotrow DESTINATION hotrow_server/bin COMPONENT wheel)
install(FILES $<TARGET_FILE:hotrow_shared> RENAME $<TARGET_SONAME_FILE_NAME:hotrow_shared>
        DESTINATION hotrow_server/lib COMPONENT wheel)
if(TARGET hotrow_torch)
  add_dependencies(wheel hotrow_torch)
  install(TARGETS hotrow_torch DESTINATION hotrow_server/lib COMPONENT wheel)
endif()

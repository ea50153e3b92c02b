# What `cmake --install` and `cpack` lay down. The installed tree can be moved.
if(SKBUILD)
  include(wheel/wheel.cmake)
  return()
endif()

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(TARGETS hotrowd hotrow)
install(TARGETS hotrow_shared EXPORT hotrow INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ../clients/c/include/ TYPE INCLUDE)
install(DIRECTORY ../docs/ TYPE DOC)

set(cmake_folder ${CMAKE_INSTALL_LIBDIR}/cmake/hotrow)
write_basic_package_version_file(hotrow-config-version.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT hotrow NAMESPACE hotrow:: FILE hotrow-config.cmake DESTINATION ${cmake_folder})
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/hotrow-config-version.cmake DESTINATION ${cmake_folder})

file(RELATIVE_PATH include_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(hotrow.pc.in hotrow.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/hotrow.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# Not into /etc, where it would overwrite the operator's.
install(FILES ../systemd/hotrow.conf DESTINATION ${CMAKE_INSTALL_DATADIR}/hotrow)
install(DIRECTORY dashboards DESTINATION ${CMAKE_INSTALL_DATADIR}/hotrow)
install(FILES ../systemd/hotrow.sysusers DESTINATION lib/sysusers.d RENAME hotrow.conf)
if(SYSTEMD_FOUND)
  install(FILES ../systemd/hotrow.service ../systemd/hotrow.socket
                ../systemd/hotrow-devices.service ../systemd/hotrow-mps.service
          DESTINATION lib/systemd/system)
endif()

include(man.cmake)

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The hotrow maintainers")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "GPU embedding cache and exact top-k daemon")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
    "hotrowd holds embedding tables for the model servers of a host, and answers
lookups, updates and searches on a Unix socket. With the hotrow command and
the C client library.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION database)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# A package that is built against this libhotrow needs it, or a later one.
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
set(CPACK_DEBIAN_PACKAGE_DEPENDS "systemd | systemd-sysusers")
file(GLOB CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA debian/*)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
include(CPack)

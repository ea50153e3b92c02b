# The man pages are pages of the manual, converted by lowdown.
find_program(LOWDOWN lowdown)
if(NOT LOWDOWN)
  message(STATUS "There is no lowdown: leaving out the man pages")
  return()
endif()

function(add_man_page name section source summary)
  set(source ${PROJECT_SOURCE_DIR}/docs/${source})
  set(page ${CMAKE_CURRENT_BINARY_DIR}/${name}.${section})
  set(script ${CMAKE_CURRENT_SOURCE_DIR}/man.sh)
  add_custom_command(OUTPUT ${page} DEPENDS ${source} ${script} VERBATIM
                     COMMAND ${script} ${LOWDOWN} ${source} ${page} ${summary} ${PROJECT_VERSION})
  add_custom_target(man-${name} ALL DEPENDS ${page})
  install(FILES ${page} DESTINATION ${CMAKE_INSTALL_MANDIR}/man${section})
endfunction()

add_man_page(hotrow 1 reference/cli.md "query, change and load-test a hotrow daemon")
add_man_page(hotrow.conf 5 reference/configuration.md "settings and tables of hotrowd")
add_man_page(hotrow-limits 7 reference/limits.md "what hotrowd lets a client use")
add_man_page(hotrow-remote 7 guides/remote.md "tables that a fleet shares through Redis or Valkey")
add_man_page(hotrow-service 7 guides/service.md "hotrowd under systemd, with roles and metrics")
add_man_page(hotrowd 8 reference/daemon.md "GPU embedding cache and exact top-k daemon")

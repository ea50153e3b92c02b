file(GLOB sources CONFIGURE_DEPENDS log.c engine/*.c store/*.c formats/*.c)
add_library(hotrow_engine STATIC ${sources})
target_link_libraries(hotrow_engine PUBLIC hotrow_kernels PkgConfig::JANSSON)

file(GLOB sources CONFIGURE_DEPENDS *.c config/*.c server/*.c)
list(FILTER sources EXCLUDE REGEX "/(main|log)\\.c$")
add_library(hotrow_server STATIC ${sources})
target_link_libraries(hotrow_server PUBLIC hotrow_engine PkgConfig::LIBUV PkgConfig::INIH)

add_executable(hotrowd main.c)
target_link_libraries(hotrowd PRIVATE hotrow_server)

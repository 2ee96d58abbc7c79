find_package(CLI11 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
lazyfuse_program(lazyfuse_command ${sources})
target_link_libraries(lazyfuse_command PRIVATE lazyfuse_internals CLI11::CLI11)
target_compile_definitions(lazyfuse_command PRIVATE LAZYFUSE_VERSION="${PROJECT_VERSION}"
                           LAZYFUSE_LLVM_VERSION="${LAZYFUSE_LLVM_VERSION}")
# CLI11 takes far longer to optimise than to run.
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS -O0)

# It finds the library wherever the prefix or the bundle is.
file(RELATIVE_PATH libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(lazyfuse_command PROPERTIES OUTPUT_NAME lazyfuse
                      INSTALL_RPATH "$ORIGIN/${libraries};$ORIGIN/../lib")
install(TARGETS lazyfuse_command RUNTIME)
lazyfuse_license(cli11 /usr/share/doc/libcli11-dev/copyright)

# The programs, and their place in the archive that scripts/bundle makes.

# For a program that reaches past the public headers. The library exports what these declare.
add_library(lazyfuse_internals INTERFACE)
target_include_directories(lazyfuse_internals INTERFACE ${PROJECT_SOURCE_DIR}
                           ${PROJECT_SOURCE_DIR}/ir/include)
target_link_libraries(lazyfuse_internals INTERFACE absl::strings absl::str_format
                      absl::flat_hash_map absl::flat_hash_set)

# Takes the arguments of install(). A plain `cmake --install` leaves these out.
function(lazyfuse_bundle)
  install(${ARGN} DESTINATION bin COMPONENT bundle EXCLUDE_FROM_ALL)
endfunction()

function(lazyfuse_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE lazyfuse lazyfuse_options)
  # The old kind of search path also serves the libraries that the library needs.
  target_link_options(${name} PRIVATE LINKER:--disable-new-dtags)
  set_target_properties(${name} PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
  lazyfuse_bundle(TARGETS ${name})
endfunction()

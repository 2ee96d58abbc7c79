# `cpack` packs what install.cmake lays out, as an archive and as a Debian package.
set(CPACK_GENERATOR TGZ DEB)
set(CPACK_PACKAGE_FILE_NAME lazyfuse-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT "The lazyfuse project")
set(CPACK_PACKAGE_DESCRIPTION "The shared library, its command, its C++20 headers, and its CMake and pkg-config files.")
set(CPACK_SOURCE_GENERATOR "")

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON) # This also has the package run ldconfig.

include(CPack)

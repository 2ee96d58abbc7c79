# What `cmake --install` lays out: the library, its headers, what finds them, and the notices.
include(CMakePackageConfigHelpers)

install(TARGETS lazyfuse EXPORT lazyfuse LIBRARY INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
foreach(folder IN LISTS public_headers)
  install(DIRECTORY ${folder}/lazyfuse TYPE INCLUDE)
endforeach()

# LLVM's symbol table and debugging data would add 20 MB to a release.
set(installed ${CMAKE_INSTALL_LIBDIR}/$<TARGET_FILE_NAME:lazyfuse>)
install(CODE "if($<CONFIG:Release,MinSizeRel>)
  cmake_path(APPEND CMAKE_INSTALL_PREFIX \"${installed}\" OUTPUT_VARIABLE lazyfuse_file)
  execute_process(COMMAND \"${CMAKE_STRIP}\" \"\$ENV{DESTDIR}\${lazyfuse_file}\"
                  COMMAND_ERROR_IS_FATAL ANY)
endif()")

# The public headers need nothing else, so the exported target is the whole package.
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/lazyfuse)
install(EXPORT lazyfuse NAMESPACE lazyfuse:: FILE lazyfuseConfig.cmake
        DESTINATION ${package_folder})
# A program that was written against one release works with every later one.
write_basic_package_version_file(lazyfuseConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/lazyfuseConfigVersion.cmake DESTINATION ${package_folder})

# Its paths are relative to itself, so that an unpacked archive works anywhere.
cmake_path(ABSOLUTE_PATH CMAKE_INSTALL_LIBDIR BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX}
           OUTPUT_VARIABLE libraries)
cmake_path(ABSOLUTE_PATH CMAKE_INSTALL_INCLUDEDIR BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX}
           OUTPUT_VARIABLE headers)
file(RELATIVE_PATH headers ${libraries} ${headers})
configure_file(cmake/lazyfuse.pc.in lazyfuse.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/lazyfuse.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

set(documents ${CMAKE_INSTALL_DATAROOTDIR}/doc/lazyfuse)
install(FILES LICENSE NOTICE DESTINATION ${documents})

# Installs the licence that came with a dependency: the first file that matches a pattern, or else
# the one that LAZYFUSE_LICENSE_<name> gives. A package must not go out without it.
function(lazyfuse_license name)
  file(GLOB found ${LAZYFUSE_LICENSE_${name}})
  foreach(pattern IN LISTS ARGN)
    if(NOT found)
      file(GLOB found ${pattern})
    endif()
  endforeach()
  if(found)
    list(GET found 0 text)
    file(REAL_PATH ${text} text)
    install(FILES ${text} DESTINATION ${documents}/licenses RENAME ${name}.txt)
  else()
    install(CODE "message(WARNING \"Found no licence of ${name}, which whoever passes the library on \"
                  \"must include. Set LAZYFUSE_LICENSE_${name} to its text.\")")
  endif()
endfunction()

lazyfuse_license(llvm /usr/share/doc/llvm-22-dev/copyright)
lazyfuse_license(abseil /usr/share/doc/libabsl-dev/copyright)
lazyfuse_license(onetbb /usr/share/doc/libtbb-dev/copyright)
lazyfuse_license(json /usr/share/doc/nlohmann-json3-dev/copyright)
lazyfuse_license(dlpack /usr/share/doc/libdlpack-dev/copyright)
lazyfuse_license(nvidia ${LAZYFUSE_CUDA_ROOT}/EULA.txt
                 ${LAZYFUSE_CUDA_ROOT}/*/nvidia_nvvm-*/licenses/License.txt)

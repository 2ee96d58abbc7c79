find_package(PkgConfig REQUIRED)
pkg_check_modules(stb IMPORTED_TARGET stb)

lazyfuse_program(quickstart quickstart.cc)

if(stb_FOUND)
  lazyfuse_program(denoise denoise.cc)
  target_link_libraries(denoise PRIVATE PkgConfig::stb)
else()
  message(STATUS "Skipping examples/denoise and its test, which need stb")
endif()

# What denoise reads when it is given no image.
find_file(LAZYFUSE_PHOTO grace_hopper.jpg PATHS /usr/share/matplotlib/mpl-data/sample_data)
if(LAZYFUSE_PHOTO)
  configure_file(${LAZYFUSE_PHOTO} photo.jpg COPYONLY)
  lazyfuse_bundle(FILES ${CMAKE_CURRENT_BINARY_DIR}/photo.jpg)
endif()

add_subdirectory(gpt2)

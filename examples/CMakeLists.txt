find_package(PkgConfig REQUIRED)
pkg_check_modules(stb IMPORTED_TARGET stb)

lazyfuse_program(quickstart quickstart.cc)
lazyfuse_program(entropy entropy.cc)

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

find_package(CLI11 REQUIRED)
find_package(ZLIB REQUIRED)
lazyfuse_program(train_cnn train_cnn.cc)
target_link_libraries(train_cnn PRIVATE CLI11::CLI11 ZLIB::ZLIB)
# Its time goes into kernels, and the parser of arguments is slow to optimise.
target_compile_options(train_cnn PRIVATE -O1)

add_subdirectory(gpt2)

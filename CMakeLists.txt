cmake_minimum_required(VERSION 3.25)
project(lazyfuse VERSION 0.1.0 LANGUAGES C CXX)

option(LAZYFUSE_DEVELOP "Build the tests, examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})

find_package(absl REQUIRED)

# What every target of this project is compiled with.
add_library(lazyfuse_options INTERFACE)
target_compile_features(lazyfuse_options INTERFACE cxx_std_20)
target_compile_options(lazyfuse_options INTERFACE -Wall -Wextra -ffp-contract=off)

# Makes the current folder the object library lazyfuse_NAME, linked to the other arguments.
function(lazyfuse_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
  add_library(lazyfuse_${name} OBJECT ${sources})
  set_target_properties(lazyfuse_${name} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_compile_options(lazyfuse_${name} PRIVATE -fno-semantic-interposition
                         -fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=)
  target_link_libraries(lazyfuse_${name} PUBLIC lazyfuse_options ${ARGN})
endfunction()

add_subdirectory(ir)

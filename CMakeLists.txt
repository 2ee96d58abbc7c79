cmake_minimum_required(VERSION 3.25)
project(lazyfuse VERSION 0.2.0 LANGUAGES C CXX
        DESCRIPTION "A tensor library that fuses what you write into CPU and GPU kernels")

option(LAZYFUSE_DEVELOP "Build the tests, examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})

set(CMAKE_CXX_EXTENSIONS OFF)
if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
endif()

include(GNUInstallDirs)
include(cmake/cuda.cmake)
include(cmake/llvm.cmake)
find_package(absl REQUIRED)

# What every target of this project is compiled and linked with. LLVM's own linker takes a second
# over its archives, where the system's takes ten.
add_library(lazyfuse_options INTERFACE)
target_compile_features(lazyfuse_options INTERFACE cxx_std_20)
target_compile_options(lazyfuse_options INTERFACE -Wall -Wextra -ffp-contract=off)
# g++ 12 gives these falsely for "literal" + std::string, and for moves of Abseil's InlinedVector.
target_compile_options(lazyfuse_options INTERFACE
                       "$<$<CXX_COMPILER_ID:GNU>:-Wno-restrict;-Wno-maybe-uninitialized>")
target_link_options(lazyfuse_options INTERFACE -B${LAZYFUSE_LLVM_BIN} -fuse-ld=lld
                    LINKER:--as-needed)

set(LAZYFUSE_SANITIZE "" CACHE STRING "What to pass to -fsanitize")
if(LAZYFUSE_SANITIZE)
  target_compile_options(lazyfuse_options INTERFACE -fsanitize=${LAZYFUSE_SANITIZE}
                         -fno-sanitize-recover=all)
  target_link_options(lazyfuse_options INTERFACE -fsanitize=${LAZYFUSE_SANITIZE})
endif()

# Parsing these would be half of the time to compile a file.
set(LAZYFUSE_COMMON_HEADERS
    <absl/container/flat_hash_map.h> <absl/container/flat_hash_set.h>
    <absl/container/inlined_vector.h> <absl/functional/function_ref.h> <absl/strings/str_cat.h>
    <absl/strings/str_format.h> <absl/strings/str_join.h> <algorithm> <filesystem> <functional>
    <map> <memory> <mutex> <numeric> <optional> <ranges> <span> <sstream> <variant> <vector>)

# Makes the current folder the object library lazyfuse_NAME, linked to the other arguments.
function(lazyfuse_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
  add_library(lazyfuse_${name} OBJECT ${sources})
  set_target_properties(lazyfuse_${name} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_compile_options(lazyfuse_${name} PRIVATE -fno-semantic-interposition
                         -fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=)
  target_precompile_headers(lazyfuse_${name} PRIVATE ${LAZYFUSE_COMMON_HEADERS})
  target_link_libraries(lazyfuse_${name} PUBLIC lazyfuse_options ${ARGN})
endfunction()

add_subdirectory(ir)
add_subdirectory(passes)
add_subdirectory(codegen)
add_subdirectory(runtime)
add_subdirectory(frontend)
include(cmake/library.cmake)
include(cmake/install.cmake)
include(cmake/programs.cmake)

if(PROJECT_IS_TOP_LEVEL OR LAZYFUSE_DEVELOP)
  add_subdirectory(tools)
endif()

if(LAZYFUSE_DEVELOP)
  enable_testing()
  if(NOT LAZYFUSE_SANITIZE)
    add_subdirectory(bench)
    add_subdirectory(examples)
  endif()
  add_subdirectory(tests)
endif()

if(PROJECT_IS_TOP_LEVEL)
  include(cmake/archives.cmake)
endif()

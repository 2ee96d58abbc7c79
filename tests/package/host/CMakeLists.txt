# A project that takes lazyfuse by FetchContent, and fails to configure if that disturbs it.
cmake_minimum_required(VERSION 3.25)
project(host CXX)
include(CTest)
include(FetchContent)

function(describe_settings result)
  set(settings "")
  foreach(name CMAKE_BUILD_TYPE CMAKE_CXX_FLAGS CMAKE_CXX_FLAGS_RELEASE CMAKE_CXX_STANDARD
               CMAKE_CXX_EXTENSIONS CMAKE_EXE_LINKER_FLAGS CMAKE_SHARED_LINKER_FLAGS
               CMAKE_POSITION_INDEPENDENT_CODE CMAKE_MODULE_PATH BUILD_SHARED_LIBS BUILD_TESTING)
    string(APPEND settings "${name}=${${name}}\n")
  endforeach()
  set(${result} "${settings}" PARENT_SCOPE)
endfunction()

describe_settings(before)
FetchContent_Declare(lazyfuse GIT_REPOSITORY ${LAZYFUSE_URL} GIT_TAG ${LAZYFUSE_TAG})
FetchContent_MakeAvailable(lazyfuse)
describe_settings(after)
if(NOT before STREQUAL after)
  message(FATAL_ERROR "lazyfuse changed\n${before}into\n${after}")
endif()

add_executable(app ${lazyfuse_SOURCE_DIR}/examples/quickstart.cc)
set_target_properties(app PROPERTIES EXPORT_COMPILE_COMMANDS ON)
target_link_libraries(app PRIVATE lazyfuse::lazyfuse)

find_package(GTest REQUIRED)

# One binary holds every test, so that it can travel to a machine with a GPU.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
add_executable(lazyfuse_tests ${sources})
target_include_directories(lazyfuse_tests PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_definitions(lazyfuse_tests PRIVATE LAZYFUSE_PTXAS="${LAZYFUSE_PTXAS}"
                           LAZYFUSE_GOLDEN_DIR="${CMAKE_CURRENT_SOURCE_DIR}/golden")
target_link_libraries(lazyfuse_tests PRIVATE lazyfuse lazyfuse_options absl::strings
                      absl::str_format absl::flat_hash_map absl::flat_hash_set GTest::gmock_main)

# Tests take far longer to optimise than to run. The oracle and the simulator are the opposite.
file(GLOB_RECURSE test_files *_test.cc)
set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS -O2)
set_source_files_properties(${test_files} PROPERTIES COMPILE_OPTIONS -O0)

# A process for each test would start LLVM and compile the common kernels again each time.
set(shards 4)
foreach(shard RANGE 1 ${shards})
  math(EXPR index "${shard} - 1")
  add_test(NAME shard_${shard} COMMAND lazyfuse_tests --gtest_brief=1)
  set_tests_properties(shard_${shard} PROPERTIES
                       ENVIRONMENT "GTEST_TOTAL_SHARDS=${shards};GTEST_SHARD_INDEX=${index}")
endforeach()
target_link_options(lazyfuse_tests PRIVATE LINKER:--warn-unresolved-symbols)

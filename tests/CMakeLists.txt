find_package(GTest REQUIRED)
find_package(TBB REQUIRED)
include(GoogleTest)

# One binary holds every test, so that it can travel to a machine with a GPU.
set(LAZYFUSE_TEST_FOLDERS "*" CACHE STRING "The folders of tests/ whose tests are built")
list(TRANSFORM LAZYFUSE_TEST_FOLDERS APPEND /*.cc OUTPUT_VARIABLE patterns)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
file(GLOB support CONFIGURE_DEPENDS support/*.cc)
list(FILTER support EXCLUDE REGEX "_test\\.cc$")
list(APPEND sources ${support} ${PROJECT_SOURCE_DIR}/bench/loops.cc)
file(GLOB own_programs fuzz/*.cc peers/*.cc releases/*/*.cc runtime/cuda/*.cc
     frontend/files/convert.cc frontend/interop/dlpack_shim.cc)
list(REMOVE_ITEM sources ${own_programs})
lazyfuse_program(lazyfuse_tests ${sources})
target_compile_definitions(lazyfuse_tests PRIVATE LAZYFUSE_PTXAS="${LAZYFUSE_PTXAS}"
                           LAZYFUSE_RELEASES_DIR="${CMAKE_CURRENT_SOURCE_DIR}/releases"
                           LAZYFUSE_GOLDEN_DIR="${CMAKE_CURRENT_SOURCE_DIR}/golden")
target_link_libraries(lazyfuse_tests PRIVATE lazyfuse_internals lazyfuse_cuda_header
                      GTest::gmock_main TBB::tbb ${CMAKE_DL_LIBS})
target_include_directories(lazyfuse_tests SYSTEM PRIVATE ${LAZYFUSE_DLPACK_HEADERS})

# Tests take far longer to optimise than to run. The oracle and the simulator are the opposite.
target_compile_options(lazyfuse_tests PRIVATE -O0)
target_precompile_headers(lazyfuse_tests PRIVATE ${LAZYFUSE_COMMON_HEADERS} <gmock/gmock.h>)
list(FILTER sources EXCLUDE REGEX "_test\\.cc$")
set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)

# A process for each test would start LLVM and compile the common kernels again each time.
set(shards 4)
foreach(shard RANGE 1 ${shards})
  math(EXPR index "${shard} - 1")
  add_test(NAME shard_${shard} COMMAND lazyfuse_tests --gtest_brief=1)
  set_tests_properties(shard_${shard} PROPERTIES
                       ENVIRONMENT "GTEST_TOTAL_SHARDS=${shards};GTEST_SHARD_INDEX=${index}")
endforeach()

# lazyfuse finds this driver already loaded. It asks for one only once, so each test is a process.
add_library(fake_cuda SHARED runtime/cuda/fake_cuda.cc)
target_link_libraries(fake_cuda PUBLIC lazyfuse_options lazyfuse_internals lazyfuse_cuda_header)
set_target_properties(fake_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY driver)
add_library(fake_cublaslt SHARED runtime/cuda/fake_cublaslt.cc)
target_link_libraries(fake_cublaslt PUBLIC fake_cuda)
set_target_properties(fake_cublaslt PROPERTIES OUTPUT_NAME cublasLt SOVERSION 13
                      LIBRARY_OUTPUT_DIRECTORY driver)
add_executable(driver_tests runtime/cuda/backend_test.cc runtime/cuda/faults_test.cc
               runtime/cuda/graphs_test.cc runtime/cuda/machines_test.cc support/soak.cc)
target_link_libraries(driver_tests PRIVATE lazyfuse fake_cublaslt GTest::gmock_main)
gtest_discover_tests(driver_tests TEST_PREFIX driver. DISCOVERY_MODE PRE_TEST)

if(LAZYFUSE_SANITIZE MATCHES fuzzer)
  foreach(format lf npy safetensors)
    add_executable(fuzz_${format} fuzz/${format}.cc)
    target_link_libraries(fuzz_${format} PRIVATE lazyfuse lazyfuse_options lazyfuse_internals)
    target_link_options(fuzz_${format} PRIVATE -fsanitize=fuzzer)
  endforeach()
endif()
if(LAZYFUSE_SANITIZE)
  return() # The other tests load the library into programs that have no sanitiser.
endif()

if(TARGET denoise)
  set(denoise $<TARGET_FILE:denoise>)
  add_test(NAME denoise COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/examples/denoise_test.py
           ${denoise})
  add_test(NAME waveform COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/examples/waveform_test.py
           $<TARGET_FILE:waveform>)
  add_test(NAME resnet COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/examples/resnet_test.py
           $<TARGET_FILE:resnet>)
endif()
add_test(NAME package COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/package/package_test.py
         ${PROJECT_BINARY_DIR} ${CMAKE_CXX_COMPILER} ${LAZYFUSE_CUDA_ROOT}/bin/nvcc)
add_test(NAME docs COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/package/docs_test.py
         $<TARGET_FILE:lazyfuse> ${CMAKE_CXX_COMPILER})
add_test(NAME layering_check COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/package/layers_test.py)
add_test(NAME disk_cache COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/package/cache_test.py
         $<TARGET_FILE:quickstart> $<TARGET_FILE:lazyfuse_bench> $<TARGET_FILE:lazyfuse>)

add_executable(convert frontend/files/convert.cc)
target_link_libraries(convert PRIVATE lazyfuse lazyfuse_options)
add_test(NAME files COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/frontend/files/files_test.py
         $<TARGET_FILE:convert>)
lazyfuse_program(ops_for_torch peers/ops_for_torch.cc)
lazyfuse_bundle(PROGRAMS peers/torch_test.py)
target_compile_options(ops_for_torch PRIVATE -O0)
add_test(NAME like_torch COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/peers/torch_test.py
         $<TARGET_FILE:ops_for_torch>)
add_test(NAME like_numpy COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/peers/unsigned_test.py
         $<TARGET_FILE:ops_for_torch>)
add_executable(einsum_for_numpy peers/einsum_for_numpy.cc)
target_compile_options(einsum_for_numpy PRIVATE -O0)
target_link_libraries(einsum_for_numpy PRIVATE lazyfuse lazyfuse_options)
add_test(NAME einsum COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/peers/einsum_test.py
         $<TARGET_FILE:einsum_for_numpy>)
add_test(NAME llama COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/examples/llama_test.py
         $<TARGET_FILE:llama>)
add_test(NAME gpt2 COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/examples/gpt2_test.py
         $<TARGET_FILE:gpt2>)
if(TARGET train_cnn_mpi)
  set(with_mpi ${MPIEXEC_EXECUTABLE} $<TARGET_FILE:train_cnn_mpi>)
endif()
add_test(NAME train_cnn COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/examples/train_cnn_test.py
         $<TARGET_FILE:train_cnn> ${with_mpi})

foreach(gpu sm_75 sm_80 sm_86 sm_89 sm_90 sm_120)
  add_test(NAME every_gpu.${gpu} COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/runtime/cuda/every_gpu_test.py
           ${gpu} $<TARGET_FILE_DIR:fake_cuda> ${LAZYFUSE_PTXAS} $<TARGET_FILE:lazyfuse_bench>
           $<TARGET_FILE:gpt2> $<TARGET_FILE:train_cnn> $<TARGET_FILE:quickstart>
           $<TARGET_FILE:entropy> ${denoise})
endforeach()

add_test(NAME command COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/tools/command_test.py
         $<TARGET_FILE:lazyfuse_command> $<TARGET_FILE:entropy> $<TARGET_FILE:quickstart>
         ${denoise})
add_test(NAME page COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/frontend/inspect/page_test.py
         $<TARGET_FILE:lazyfuse_command>)
if(TARGET cuda_app)
  add_test(NAME cuda_app COMMAND cuda_app)
endif()

add_library(dlpack_shim MODULE frontend/interop/dlpack_shim.cc)
target_link_libraries(dlpack_shim PRIVATE lazyfuse lazyfuse_options)
target_link_options(dlpack_shim PRIVATE LINKER:--disable-new-dtags)
set_target_properties(dlpack_shim PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
lazyfuse_bundle(TARGETS dlpack_shim)
lazyfuse_bundle(PROGRAMS frontend/interop/dlpack_test.py)
add_test(NAME dlpack COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/frontend/interop/dlpack_test.py
         $<TARGET_FILE:dlpack_shim>)
add_test(NAME dlpack_numpy COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/frontend/interop/dlpack_numpy_test.py
         $<TARGET_FILE:dlpack_shim>)

# No test above touches the user's disk cache.
get_directory_property(tests TESTS)
set_property(TEST ${tests} APPEND PROPERTY ENVIRONMENT LAZYFUSE_CACHE=0)

# Scripts find the packages that scripts/setup installs, and exit with 77 if they lack something.
set_property(TEST ${tests} PROPERTY ENVIRONMENT_MODIFICATION
             PYTHONPATH=path_list_append:${PROJECT_SOURCE_DIR}/.deps/python)
set_property(TEST ${tests} PROPERTY SKIP_RETURN_CODE 77)

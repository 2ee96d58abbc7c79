find_package(CLI11 REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(stb IMPORTED_TARGET stb)

lazyfuse_program(quickstart quickstart.cc)
lazyfuse_program(entropy entropy.cc)

if(stb_FOUND)
  lazyfuse_program(denoise denoise.cc)
  target_link_libraries(denoise PRIVATE PkgConfig::stb)
  lazyfuse_program(waveform waveform.cc)
  target_link_libraries(waveform PRIVATE PkgConfig::stb CLI11::CLI11)
  target_compile_options(waveform PRIVATE -O1)
else()
  message(STATUS "Skipping examples/denoise, waveform, resnet and their tests, which need stb")
endif()

# What denoise reads when it is given no image.
find_file(LAZYFUSE_PHOTO grace_hopper.jpg PATHS /usr/share/matplotlib/mpl-data/sample_data)
if(LAZYFUSE_PHOTO)
  configure_file(${LAZYFUSE_PHOTO} photo.jpg COPYONLY)
  lazyfuse_bundle(FILES ${CMAKE_CURRENT_BINARY_DIR}/photo.jpg)
endif()

find_package(ZLIB REQUIRED)
lazyfuse_program(train_cnn train_cnn.cc)
target_link_libraries(train_cnn PRIVATE CLI11::CLI11 ZLIB::ZLIB)
# Its time goes into kernels, and the parser of arguments is slow to optimise.
target_compile_options(train_cnn PRIVATE -O1)

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)
if(MPI_FOUND)
  add_executable(train_cnn_mpi train_cnn.cc)
  target_compile_definitions(train_cnn_mpi PRIVATE WITH_MPI)
  target_compile_options(train_cnn_mpi PRIVATE -O1)
  target_link_libraries(train_cnn_mpi PRIVATE lazyfuse lazyfuse_options CLI11::CLI11 ZLIB::ZLIB
                        MPI::MPI_CXX)
else()
  message(STATUS "Skipping examples/train_cnn_mpi and its test, which need MPI")
endif()

# nvcc only compiles it, since NVIDIA's wheels are no toolkit that CMake's CUDA language accepts.
set(nvcc ${LAZYFUSE_CUDA_ROOT}/bin/nvcc)
find_library(LAZYFUSE_CUDART cudart_static PATHS ${LAZYFUSE_CUDA_ROOT}
             PATH_SUFFIXES lib lib64 targets/x86_64-linux/lib NO_DEFAULT_PATH)
if(EXISTS ${nvcc} AND LAZYFUSE_CUDART AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  list(TRANSFORM public_headers PREPEND -I OUTPUT_VARIABLE includes)
  add_custom_command(OUTPUT cuda_app.o DEPENDS cuda_app.cu DEPFILE cuda_app.d
                     COMMAND ${nvcc} -std=c++20 -arch=sm_75 -ccbin ${CMAKE_CXX_COMPILER}
                             -Xcompiler=-fPIE ${includes} -I${LAZYFUSE_CUDA_HEADERS} -MD -MF cuda_app.d
                             -c ${CMAKE_CURRENT_SOURCE_DIR}/cuda_app.cu -o cuda_app.o)
  lazyfuse_program(cuda_app ${CMAKE_CURRENT_BINARY_DIR}/cuda_app.o)
  set_target_properties(cuda_app PROPERTIES LINKER_LANGUAGE CXX)
  target_link_libraries(cuda_app PRIVATE ${LAZYFUSE_CUDART} ${CMAKE_DL_LIBS} rt pthread)
else()
  message(STATUS "Skipping examples/cuda_app, which needs nvcc and g++")
endif()

# The time of these goes into kernels, and the parsers of JSON and arguments are slow to optimise.
find_package(nlohmann_json REQUIRED)
pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)
add_library(for_models INTERFACE)
target_include_directories(for_models INTERFACE .)
target_link_libraries(for_models INTERFACE CLI11::CLI11 nlohmann_json::nlohmann_json)
target_compile_options(for_models INTERFACE -O1)
add_library(for_language_models INTERFACE)
target_link_libraries(for_language_models INTERFACE for_models PkgConfig::pcre2)

add_subdirectory(gpt2)
add_subdirectory(llama)
if(stb_FOUND)
  add_subdirectory(resnet)
endif()

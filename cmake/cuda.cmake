# What lazyfuse takes from NVIDIA, none of which it links: cuda.h, NVTX's headers, libdevice and
# (for tests) ptxas. They come from a conda environment, a toolkit, or scripts/setup's wheels.
set(toolkit /usr/local/cuda)
if(DEFINED ENV{CUDA_HOME})
  set(toolkit $ENV{CUDA_HOME})
endif()
find_path(LAZYFUSE_CUDA_ROOT nvvm/libdevice/libdevice.10.bc
          PATHS $ENV{CONDA_PREFIX} ${toolkit} ${PROJECT_SOURCE_DIR}/.deps/nvidia/cu13
          NO_DEFAULT_PATH DOC "A CUDA toolkit, or NVIDIA's unpacked wheels")
find_path(LAZYFUSE_CUDA_HEADERS cuda.h PATHS ${LAZYFUSE_CUDA_ROOT}
          PATH_SUFFIXES include targets/x86_64-linux/include NO_DEFAULT_PATH NO_CACHE)
if(NOT LAZYFUSE_CUDA_HEADERS)
  message(FATAL_ERROR "Found no cuda.h and libdevice. Run ${PROJECT_SOURCE_DIR}/scripts/setup, "
                      "which fetches them, or set LAZYFUSE_CUDA_ROOT to a CUDA toolkit.")
endif()

set(LAZYFUSE_LIBDEVICE ${LAZYFUSE_CUDA_ROOT}/nvvm/libdevice/libdevice.10.bc)
set(LAZYFUSE_PTXAS ${LAZYFUSE_CUDA_ROOT}/bin/ptxas)

add_library(lazyfuse_cuda_header INTERFACE)
target_include_directories(lazyfuse_cuda_header SYSTEM INTERFACE ${LAZYFUSE_CUDA_HEADERS})

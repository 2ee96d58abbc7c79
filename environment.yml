# Builds and tests lazyfuse on any x86-64 Linux, without root. See docs/building.md.
name: lazyfuse
channels:
  - conda-forge
  - nodefaults
dependencies:
  # The library.
  - gxx_linux-64=14
  - sysroot_linux-64=2.28
  - cmake>=3.25
  - ninja
  - pkg-config
  - llvmdev=22
  - lld=22
  - zlib
  - zstd
  - minizip=1
  - libabseil
  - sleef
  - tbb-devel
  - nlohmann_json
  - dlpack
  - cuda-version=13
  - cuda-cudart-dev_linux-64
  - cuda-nvvm-tools
  - cuda-nvtx-dev
  # Tools, examples and tests.
  - cuda-nvcc-impl
  - doxygen
  - graphviz
  - cli11
  - mpich
  - pcre2
  - gtest
  - gmock
  - benchmark
  - python>=3.11
  - numpy>=2
  - ml_dtypes
  - safetensors

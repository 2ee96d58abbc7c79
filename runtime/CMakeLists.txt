find_package(TBB REQUIRED)
find_library(LAZYFUSE_SLEEF sleef REQUIRED)

# Only kernels call SLEEF, so the linker must be told to keep it.
lazyfuse_layer(runtime lazyfuse_ir lazyfuse_cuda_header lazyfuse_llvm TBB::tbb
               -Wl,--push-state,--no-as-needed,${LAZYFUSE_SLEEF},--pop-state)

if(LAZYFUSE_SANITIZE) # Clang would look for a mark in front of each generated function.
  set_source_files_properties(cpu/cpu.cc PROPERTIES SKIP_PRECOMPILE_HEADERS ON
                              COMPILE_OPTIONS $<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=function>)
endif()

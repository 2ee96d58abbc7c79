lazyfuse_layer(codegen lazyfuse_ir)
target_link_libraries(lazyfuse_codegen PRIVATE lazyfuse_llvm)

# A host may load an LLVM of its own, so what these files instantiate from ours stays hidden.
file(GLOB llvm_sources CONFIGURE_DEPENDS llvm/*.cc)
set_source_files_properties(${llvm_sources} PROPERTIES
  COMPILE_OPTIONS "-fvisibility=hidden;-fvisibility-inlines-hidden" SKIP_PRECOMPILE_HEADERS ON)

set_source_files_properties(llvm/libdevice.cc PROPERTIES
  COMPILE_DEFINITIONS LAZYFUSE_LIBDEVICE="${LAZYFUSE_LIBDEVICE}"
  OBJECT_DEPENDS ${LAZYFUSE_LIBDEVICE})

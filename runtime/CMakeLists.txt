find_package(TBB REQUIRED)

lazyfuse_layer(runtime lazyfuse_ir lazyfuse_cuda_header lazyfuse_llvm TBB::tbb)

lazyfuse_layer(frontend lazyfuse_ir absl::str_format)
target_include_directories(lazyfuse_frontend PUBLIC include)

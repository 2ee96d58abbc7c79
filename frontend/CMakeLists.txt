lazyfuse_layer(frontend lazyfuse_ir absl::str_format absl::node_hash_map)
target_include_directories(lazyfuse_frontend PUBLIC include)

lazyfuse_layer(ir absl::strings absl::inlined_vector absl::flat_hash_map absl::flat_hash_set)
target_include_directories(lazyfuse_ir PUBLIC ${PROJECT_SOURCE_DIR} include)

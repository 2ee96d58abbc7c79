find_package(nlohmann_json REQUIRED)

lazyfuse_layer(frontend lazyfuse_ir absl::str_format absl::node_hash_map
               nlohmann_json::nlohmann_json)
target_include_directories(lazyfuse_frontend PUBLIC include)

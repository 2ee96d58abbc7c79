find_package(nlohmann_json REQUIRED)

lazyfuse_layer(frontend lazyfuse_ir absl::str_format absl::node_hash_map
               nlohmann_json::nlohmann_json)
target_include_directories(lazyfuse_frontend PUBLIC include)

set(page ${CMAKE_CURRENT_SOURCE_DIR}/inspect/page)
set_source_files_properties(${page}/files.cc PROPERTIES
  COMPILE_DEFINITIONS LAZYFUSE_PAGE_DIR="${page}"
  OBJECT_DEPENDS "${page}/page.html;${page}/page.css;${page}/page.js")

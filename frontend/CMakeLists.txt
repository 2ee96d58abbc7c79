find_package(nlohmann_json REQUIRED)
find_library(LAZYFUSE_MINIZIP minizip REQUIRED)
find_path(LAZYFUSE_DLPACK_HEADERS dlpack/dlpack.h REQUIRED)

lazyfuse_layer(frontend lazyfuse_ir absl::str_format absl::node_hash_map
               nlohmann_json::nlohmann_json ${LAZYFUSE_MINIZIP})
target_include_directories(lazyfuse_frontend PUBLIC include)
target_include_directories(lazyfuse_frontend SYSTEM PRIVATE ${LAZYFUSE_DLPACK_HEADERS})

set(page ${CMAKE_CURRENT_SOURCE_DIR}/inspect/page)
set_source_files_properties(${page}/files.cc PROPERTIES
  COMPILE_DEFINITIONS LAZYFUSE_PAGE_DIR="${page}"
  OBJECT_DEPENDS "${page}/page.html;${page}/page.css;${page}/page.js")

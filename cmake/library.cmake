# liblazyfuse.so: every layer and LLVM in one file. Each minor release changes its soname.
set(public_headers ${PROJECT_SOURCE_DIR}/ir/include ${PROJECT_SOURCE_DIR}/frontend/include)
set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)

add_library(lazyfuse SHARED)
add_library(lazyfuse::lazyfuse ALIAS lazyfuse)
target_compile_features(lazyfuse PUBLIC cxx_std_20)
target_include_directories(lazyfuse PUBLIC "$<BUILD_INTERFACE:${public_headers}>")
target_link_libraries(lazyfuse PRIVATE lazyfuse_ir lazyfuse_passes lazyfuse_codegen
                      lazyfuse_runtime lazyfuse_frontend)
# The runtime outlives main, so nodelete keeps dlclose from unmapping its code.
target_link_options(lazyfuse PRIVATE LINKER:--version-script=${exports} LINKER:--gc-sections
                    LINKER:-Bsymbolic-functions LINKER:-z,nodelete)
target_link_options(lazyfuse PRIVATE LINKER:--wrap=__cxa_atexit) # See runtime/immortal.cc.
if(NOT LAZYFUSE_SANITIZE) # Then the sanitiser's own functions come with the program.
  target_link_options(lazyfuse PRIVATE LINKER:-z,defs)
endif()
# The disk cache tells one build from another by this hash.
target_link_options(lazyfuse PRIVATE LINKER:--build-id=sha1)
set_target_properties(lazyfuse PROPERTIES VERSION ${PROJECT_VERSION} LINK_DEPENDS ${exports}
                      SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

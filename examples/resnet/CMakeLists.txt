lazyfuse_program(resnet main.cc)
target_link_libraries(resnet PRIVATE for_models PkgConfig::stb)

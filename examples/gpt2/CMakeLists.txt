find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)

lazyfuse_program(gpt2 main.cc)
target_link_libraries(gpt2 PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json PkgConfig::pcre2)
# Its time goes into kernels, and the parsers of JSON and arguments are slow to optimise.
target_compile_options(gpt2 PRIVATE -O1)

lazyfuse_program(gpt2 main.cc)
target_link_libraries(gpt2 PRIVATE for_language_models)

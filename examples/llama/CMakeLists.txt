lazyfuse_program(llama main.cc)
target_link_libraries(llama PRIVATE for_language_models)

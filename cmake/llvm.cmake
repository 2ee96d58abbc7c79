# lazyfuse_llvm: LLVM 22's headers, and the static archives that lazyfuse needs. llvm-config names
# them; LLVM's CMake package would also demand Polly, which Debian ships apart.
find_program(LAZYFUSE_LLVM_CONFIG NAMES llvm-config-22 llvm-config REQUIRED)

function(lazyfuse_ask_llvm variable)
  execute_process(COMMAND ${LAZYFUSE_LLVM_CONFIG} --link-static ${ARGN} OUTPUT_VARIABLE answer
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  separate_arguments(answer UNIX_COMMAND "${answer}")
  set(${variable} ${answer} PARENT_SCOPE)
endfunction()

lazyfuse_ask_llvm(llvm_version --version)
if(NOT llvm_version MATCHES "^22\\.")
  message(FATAL_ERROR "lazyfuse needs LLVM 22, but ${LAZYFUSE_LLVM_CONFIG} is of ${llvm_version}. "
                      "Set LAZYFUSE_LLVM_CONFIG to another.")
endif()

lazyfuse_ask_llvm(LAZYFUSE_LLVM_BIN --bindir)
lazyfuse_ask_llvm(LAZYFUSE_LLVM_VERSION --version)
lazyfuse_ask_llvm(llvm_headers --includedir)
lazyfuse_ask_llvm(llvm_archives --libfiles nvptx nativecodegen passes linker bitreader orcjit)

add_library(lazyfuse_llvm INTERFACE)
target_include_directories(lazyfuse_llvm SYSTEM INTERFACE ${llvm_headers})
target_link_libraries(lazyfuse_llvm INTERFACE ${llvm_archives} z zstd)

# lazyfuse_llvm: LLVM 22's headers, and the static archives that lazyfuse needs. llvm-config names
# them; LLVM's CMake package would also demand Polly, which Debian ships apart.
function(lazyfuse_is_llvm_22 result program)
  execute_process(COMMAND ${program} --version OUTPUT_VARIABLE version)
  if(NOT version MATCHES "^22\\.")
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

# A conda environment's has no suffix, and comes before the system's.
find_program(LAZYFUSE_LLVM_CONFIG NAMES llvm-config-22 llvm-config NAMES_PER_DIR
             VALIDATOR lazyfuse_is_llvm_22 REQUIRED)

function(lazyfuse_ask_llvm variable)
  execute_process(COMMAND ${LAZYFUSE_LLVM_CONFIG} --link-static ${ARGN} OUTPUT_VARIABLE answer
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  separate_arguments(answer UNIX_COMMAND "${answer}")
  set(${variable} ${answer} PARENT_SCOPE)
endfunction()

lazyfuse_ask_llvm(LAZYFUSE_LLVM_VERSION --version)
if(NOT LAZYFUSE_LLVM_VERSION MATCHES "^22\\.")
  message(FATAL_ERROR "lazyfuse needs LLVM 22, but ${LAZYFUSE_LLVM_CONFIG} is of "
                      "${LAZYFUSE_LLVM_VERSION}. Set LAZYFUSE_LLVM_CONFIG to another.")
endif()

lazyfuse_ask_llvm(LAZYFUSE_LLVM_BIN --bindir)
lazyfuse_ask_llvm(llvm_headers --includedir)
lazyfuse_ask_llvm(llvm_archives --libfiles nvptx nativecodegen passes linker bitreader orcjit)

add_library(lazyfuse_llvm INTERFACE)
target_include_directories(lazyfuse_llvm SYSTEM INTERFACE ${llvm_headers})
target_link_libraries(lazyfuse_llvm INTERFACE ${llvm_archives} z zstd ${CMAKE_DL_LIBS} pthread rt)

#include "codegen/llvm/libdevice.h"

// clang-format off
asm(".pushsection .rodata\n"
    ".balign 16\n"
    "lazyfuse_libdevice_begin:\n"
    ".incbin \"" LAZYFUSE_LIBDEVICE "\"\n"
    "lazyfuse_libdevice_end:\n"
    ".popsection");
// clang-format on

extern "C" [[gnu::visibility("hidden")]] const char lazyfuse_libdevice_begin;
extern "C" [[gnu::visibility("hidden")]] const char lazyfuse_libdevice_end;

namespace lazyfuse::codegen {

std::string_view libdevice_bitcode() {
  return {&lazyfuse_libdevice_begin, &lazyfuse_libdevice_end};
}

}  // namespace lazyfuse::codegen

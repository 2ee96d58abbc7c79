#include "frontend/inspect/page/files.h"

// clang-format off
#define LAZYFUSE_EMBED(extension)                              \
  asm(".pushsection .rodata\n"                                 \
      ".globl lazyfuse_page_" extension "\n"                   \
      "lazyfuse_page_" extension ":\n"                         \
      ".incbin \"" LAZYFUSE_PAGE_DIR "/page." extension "\"\n" \
      ".byte 0\n"                                              \
      ".popsection")
// clang-format on

LAZYFUSE_EMBED("html");
LAZYFUSE_EMBED("css");
LAZYFUSE_EMBED("js");

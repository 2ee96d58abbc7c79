// Checks of the compiler's own invariants, as opposed to checks of a caller's arguments.
#pragma once

#include <source_location>
#include <string_view>

namespace lazyfuse::ir {

// Throws Error: a broken invariant must not end the host's process.
[[noreturn]] void fail(std::string_view what,
                       std::source_location where = std::source_location::current());

inline void check(bool holds, std::string_view what,
                  std::source_location where = std::source_location::current()) {
  if (!holds) fail(what, where);
}

}  // namespace lazyfuse::ir

// LAZYFUSE_DUMP, LAZYFUSE_LOG and LAZYFUSE_PROFILE.
#pragma once

#include <string>

namespace lazyfuse::inspect {

struct Switches {
  std::string dump_folder;  // An absolute path, or empty.
  bool log = false;
  bool profile = false;
};

const Switches& switches();

}  // namespace lazyfuse::inspect

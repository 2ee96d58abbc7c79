// Finished code, kept in a folder for later processes. Any threads and processes may share one.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace lazyfuse::runtime {

// An entry belongs to its key and to this build of the library. No fault of the disk is an error:
// it only makes an entry go missing.
struct DiskCache {
  std::string folder;
  int64_t most_bytes = int64_t{256} << 20;

  // Nothing if the entry is missing or damaged, or if another user could have written it.
  std::optional<std::string> find(const std::string& key) const;

  // Creates the folder if need be, and makes room by removing the oldest entries.
  void store(const std::string& key, const std::string& code) const;

  struct Usage {
    bool exists = false;
    bool is_trusted = false;  // If not, it is ignored.
    int64_t entries = 0;      // Of any build.
    int64_t bytes = 0;
  };
  Usage usage() const;
};

}  // namespace lazyfuse::runtime

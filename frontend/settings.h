// The settings that only the library itself reads. Each comes from an environment variable.
#pragma once

#include <optional>
#include <string>

namespace lazyfuse::frontend {

const std::string& cache_folder();  // An absolute path, or empty if there is to be no disk cache.
bool cublaslt_enabled();

// LAZYFUSE_DUMP, LAZYFUSE_LOG and LAZYFUSE_PROFILE.
struct Switches {
  std::string dump_folder;  // An absolute path, or empty.
  bool log = false;
  bool profile = false;

  bool any() const { return !dump_folder.empty() || log || profile; }
};
const Switches& switches();

// True unless this thread's FusionScope, or else LAZYFUSE_FUSE=0, says otherwise.
bool fusion_enabled();

// Decides that for this thread while it lives. Scopes nest.
class FusionScope {
 public:
  [[nodiscard]] explicit FusionScope(bool fuse);
  FusionScope(const FusionScope&) = delete;
  FusionScope& operator=(const FusionScope&) = delete;
  ~FusionScope();

 private:
  std::optional<bool> outer_;
};

}  // namespace lazyfuse::frontend

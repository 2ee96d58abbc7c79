// Whether evaluation fuses. It is not installed; tests use it.
#pragma once

#include <optional>

namespace lazyfuse::frontend {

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

#pragma once

#include <xmmintrin.h>

namespace lazyfuse::runtime {

// While it lives, this thread rounds to nearest, keeps denormals and traps nothing, whatever the
// host has chosen. Afterwards the host's mode and flags are as they were.
class StandardFloatMode {
 public:
  StandardFloatMode() { _mm_setcsr(_MM_MASK_MASK); }
  StandardFloatMode(const StandardFloatMode&) = delete;
  StandardFloatMode& operator=(const StandardFloatMode&) = delete;
  ~StandardFloatMode() { _mm_setcsr(outer_); }

 private:
  unsigned outer_ = _mm_getcsr();
};

}  // namespace lazyfuse::runtime

#pragma once

#include <fpu_control.h>
#include <xmmintrin.h>

#include <cfenv>

namespace lazyfuse::runtime {

// While it lives, this thread rounds to nearest, keeps denormals and traps nothing, whatever the
// host has chosen. Afterwards the host's mode is as it was, and so are the flags of its SSE unit.
class StandardFloatMode {
 public:
  StandardFloatMode() {
    fpu_control_t x87 = 0;  // Conversions between dtypes go through long double.
    _FPU_GETCW(x87);
    is_changed_ = x87 != _FPU_DEFAULT || (sse_ & ~_MM_EXCEPT_MASK) != _MM_MASK_MASK;
    if (!is_changed_) return;  // Nearly always, and these two calls are slow.
    std::fegetenv(&outer_);
    std::fesetenv(FE_DFL_ENV);
  }
  StandardFloatMode(const StandardFloatMode&) = delete;
  StandardFloatMode& operator=(const StandardFloatMode&) = delete;
  ~StandardFloatMode() {
    if (is_changed_) std::fesetenv(&outer_);
    _mm_setcsr(sse_);
  }

 private:
  unsigned sse_ = _mm_getcsr();
  bool is_changed_;
  std::fenv_t outer_;
};

}  // namespace lazyfuse::runtime

#include "runtime/trace.h"

#include <nvtx3/nvToolsExt.h>

namespace lazyfuse::runtime {

TraceRange::TraceRange(const char* name) {
  // Left to itself, NVTX would set its function pointers while another thread reads them.
  [[maybe_unused]] static const bool is_ready = (nvtxInitialize(nullptr), true);
  nvtxRangePushA(name);
}

TraceRange::~TraceRange() { nvtxRangePop(); }

}  // namespace lazyfuse::runtime

#include "runtime/trace.h"

#include <nvtx3/nvToolsExt.h>

namespace lazyfuse::runtime {

TraceRange::TraceRange(const char* name) { nvtxRangePushA(name); }

TraceRange::~TraceRange() { nvtxRangePop(); }

}  // namespace lazyfuse::runtime

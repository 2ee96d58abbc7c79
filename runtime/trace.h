// Ranges on the timeline of a profiler that understands NVTX. Without one they cost two calls.
#pragma once

namespace lazyfuse::runtime {

class TraceRange {
 public:
  explicit TraceRange(const char* name);
  TraceRange(const TraceRange&) = delete;
  TraceRange& operator=(const TraceRange&) = delete;
  ~TraceRange();
};

}  // namespace lazyfuse::runtime

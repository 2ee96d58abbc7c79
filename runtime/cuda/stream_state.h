#pragma once

#include <cuda.h>

#include <atomic>
#include <deque>
#include <memory>
#include <thread>
#include <vector>

#include "runtime/allocator.h"

namespace lazyfuse::runtime {

using Kept = std::vector<std::shared_ptr<ir::Storage>>;

// The free lists, counters and events of one stream of one thread. Once that stream is idle, its
// state may pass to another. The first state is the legacy default stream's, which all threads
// share. Only a Turn touches the stream, so the user may destroy it between turns.
struct StreamState {
  // Keeps buffers alive until the kernels that use them have finished.
  struct Hold {
    CUevent until = nullptr;
    Kept buffers;
  };

  StreamId id = kDefaultStream;
  CUstream stream = CU_STREAM_LEGACY;
  std::thread::id thread{};
  uint64_t scope = 0;        // The number of the scope that used it last.
  int turns = 0;             // Under way.
  CUevent latest = nullptr;  // Behind the work of every turn that has ended.
  std::deque<Hold> holds{};  // Oldest first.
  std::atomic<Address> counter = 0;
};

}  // namespace lazyfuse::runtime

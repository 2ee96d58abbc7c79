// The memory of work that the user has captured into CUDA graphs.
#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/cuda/context.h"
#include "runtime/cuda/stream_state.h"

namespace lazyfuse::runtime {

// A capture counts as a stream of its own, whose blocks nothing else gets while its graph may run.
// Any thread may use this.
class Captures {
 public:
  Captures(Context& gpu, Allocator& allocator) : gpu_(gpu), allocator_(allocator) {}

  // Of the capture that is under way on the stream.
  StreamState& state_for(CUstream stream);

  // These last as long as the graph.
  void keep(const StreamState& state, Kept buffers);
  // It is cleared now, and not by each replay.
  std::shared_ptr<Buffer> zeros(const StreamState& state, int64_t bytes);
  // Reads such a buffer without waiting for any stream, and clears it unless it is still zeros.
  std::vector<uint64_t> take_words(const Buffer& buffer, int64_t count);

  // Lets go of what destroyed graphs have kept, which may run owners' destructors.
  void release_destroyed();

 private:
  struct Capture {
    cuuint64_t number = 0;  // The driver's.
    StreamState state;
    Kept kept;
    std::atomic<bool> is_destroyed = false;  // So are its executables, and none of those runs.
  };

  void watch(Capture& capture, CUgraph graph);
  CUstream aside();  // A stream that no capture has a part in.
  void clear(Address address, int64_t bytes);

  Context& gpu_;
  Allocator& allocator_;

  std::mutex mutex_;
  std::list<Capture> captures_;
  StreamId next_id_ = kFirstCapture;
  CUstream aside_ = nullptr;
};

}  // namespace lazyfuse::runtime

// What a GPU keeps for each stream that it is given work on.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "runtime/allocator.h"
#include "runtime/cuda/context.h"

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

// Any thread may use it.
class Streams {
 public:
  explicit Streams(Context& gpu)
      : gpu_(gpu), driver_(gpu.driver), legacy_(states_.emplace_back()) {}

  // These four are for Turn.
  void refuse_if_captured(CUstream stream);
  StreamState& begin();
  void follow(const StreamState& state, StreamId other);
  void end(StreamState& state, Kept kept);

  // Of the turn under way in this thread, or else of the legacy default stream.
  CUstream stream() { return current().stream; }
  Address counter();

  enum class Whose : bool { this_thread, every_thread };
  void wait(Whose whose);
  // Lets go of the buffers whose kernels have finished, which may run their owners' destructors.
  void release_finished();

 private:
  struct Choice {
    CUstream stream = CU_STREAM_LEGACY;
    uint64_t scope = 0;
  };

  StreamState& current();
  Choice stream_in_scope();

  // These need the mutex.
  StreamState& state_for(Choice choice);
  void record(CUevent& event, CUstream stream);
  bool has_passed(CUevent event) const;

  Context& gpu_;
  const Driver& driver_;

  std::mutex mutex_;
  std::deque<StreamState> states_;  // By their ids.
  StreamState& legacy_;
  bool tracks_legacy_ = false;  // Whether its event covers all its work.
  std::vector<CUevent> spare_events_;
};

}  // namespace lazyfuse::runtime

// What a GPU keeps for each stream that it is given work on.
#pragma once

#include <deque>
#include <mutex>
#include <vector>

#include "runtime/cuda/captures.h"
#include "runtime/cuda/context.h"
#include "runtime/cuda/stream_state.h"

namespace lazyfuse::runtime {

// Any thread may use it.
class Streams {
 public:
  Streams(Context& gpu, Allocator& allocator)
      : captures(gpu, allocator), gpu_(gpu), driver_(gpu.driver), legacy_(states_.emplace_back()) {}

  // These five are for Turn.
  bool is_captured();  // Of the stream in scope.
  void refuse_if_captured(CUstream stream);
  StreamState& begin(bool is_captured);
  void follow(const StreamState& state, StreamId other);
  void end(StreamState& state, Kept kept);

  // Of the turn under way in this thread, or else of the legacy default stream.
  CUstream stream() { return current().stream; }
  Address counter();

  enum class Whose : bool { this_thread, every_thread };
  void wait(Whose whose);
  // Lets go of the buffers whose kernels have finished, which may run their owners' destructors.
  void release_finished();

  Captures captures;

 private:
  struct Choice {
    CUstream stream = CU_STREAM_LEGACY;
    uint64_t scope = 0;
  };

  StreamState& current();
  Choice stream_in_scope();
  bool is_captured(CUstream stream);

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

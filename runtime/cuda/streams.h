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

// A line of work that runs in order, with free lists and counters of its own. It serves one stream
// of one thread, and passes to another only when it is idle. The first is the legacy default
// stream's, for all threads. Only turns touch the stream, so it may be destroyed between them.
struct Lane {
  // Buffers that some kernels use, until an event behind those.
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
class Lanes {
 public:
  explicit Lanes(Context& gpu) : gpu_(gpu), driver_(gpu.driver), legacy_(lanes_.emplace_back()) {}

  // These four are for Turn.
  void refuse_if_captured(CUstream stream);
  Lane& begin();
  void follow(const Lane& lane, StreamId other);
  void end(Lane& lane, Kept kept);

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

  Lane& current();
  Choice stream_in_scope();

  // These need the mutex.
  Lane& lane_for(Choice choice);
  void record(CUevent& event, CUstream stream);
  bool has_passed(CUevent event) const;

  Context& gpu_;
  const Driver& driver_;

  std::mutex mutex_;
  std::deque<Lane> lanes_;  // By their ids.
  Lane& legacy_;
  bool tracks_legacy_ = false;  // Whether its event covers all its work.
  std::vector<CUevent> spare_events_;
};

}  // namespace lazyfuse::runtime

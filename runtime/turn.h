// How a thread's work gets to the stream in scope, and is ordered against other streams.
#pragma once

#include <atomic>
#include <memory>
#include <utility>
#include <vector>

#include "runtime/backend.h"

struct CUstream_st;

namespace lazyfuse::runtime {

// This thread's stream scopes.
void enter_stream(CUstream_st* stream);
void leave_stream();
bool has_stream_scope();

// Whether the user is capturing the stream in scope into a CUDA graph.
bool is_captured(Device device);

// While it lives, this thread's turns join such a capture, if there is one.
class JoinCapture {
 public:
  explicit JoinCapture(Device device) : outer_(std::exchange(has_joined_, is_captured(device))) {}
  JoinCapture(const JoinCapture&) = delete;
  JoinCapture& operator=(const JoinCapture&) = delete;
  ~JoinCapture() { has_joined_ = outer_; }

  static bool has_joined() { return has_joined_; }

 private:
  static inline thread_local constinit bool has_joined_ = false;
  bool outer_;
};

struct StreamState;

// While it lives, this thread's calls of a backend go to the stream in scope. On the CPU it does
// nothing. In a process that has only ever used the default stream and its own memory, it only
// checks that the stream can take work.
class Turn {
 public:
  static void start_tracking() { tracking = true; }

  // Throws DeviceError if the stream is being captured, unless a JoinCapture lives.
  explicit Turn(Backend& backend);
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() {
    if (tracking) [[unlikely]]
      end();
  }

  bool is_tracked() const { return state_ != nullptr; }
  bool is_captured() const { return stream_ >= kFirstCapture; }
  // Where it allocates.
  StreamId stream() const { return stream_; }

  // Puts what follows after all that a stream has been given.
  void follow(StreamId other);
  // For each buffer that its kernels use: puts them after whatever wrote it, and keeps it until
  // they have finished, unless it belongs to this stream.
  void use(const std::shared_ptr<ir::Storage>& storage);
  // Makes a buffer that nothing else refers to this stream's own, so that it may be overwritten.
  void adopt(std::shared_ptr<ir::Storage>& storage);
  // For a captured turn: zeros that last as long as the graph, and that no replay clears.
  std::shared_ptr<Buffer> lasting_zeros(int64_t bytes) const;

 private:
  void begin();
  void end() noexcept;

  static inline std::atomic<bool> tracking = false;

  Backend& backend_;
  StreamState* state_ = nullptr;
  StreamId stream_ = kDefaultStream;
  std::vector<std::shared_ptr<ir::Storage>> kept_;
};

// The first words of what Turn::lasting_zeros gave, which are zeros again afterwards.
std::vector<uint64_t> take_words(const Buffer& buffer, int64_t count);

// Waits for a buffer on whichever stream, and copies some of its bytes to the host.
void fetch(const Buffer& buffer, int64_t offset, void* to, int64_t bytes);

}  // namespace lazyfuse::runtime

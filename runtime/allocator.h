// A device's memory, with freed blocks kept for reuse.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <atomic>
#include <cstdint>
#include <limits>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "ir/record/node.h"

namespace lazyfuse::runtime {

using Address = uint64_t;  // In a device's memory.

// A block may be freed while queued work still uses it, so only its own stream may reuse it.
using StreamId = uint64_t;
inline constexpr StreamId kDefaultStream = 0;
// From here on, each stands for work that is captured into one of the user's CUDA graphs.
inline constexpr StreamId kFirstCapture = StreamId{1} << 63;
// Its blocks are never reused, but go back to the system with the rest of the cache.
inline constexpr StreamId kNoStream = ~StreamId{0};

// Where an allocator's blocks come from.
class Memory {
 public:
  virtual ~Memory() = default;

  // False if a new block would not lie in the device's own memory. Under WSL, reserving it would
  // still succeed, and the driver would page.
  virtual bool has_room(int64_t /*bytes*/) { return true; }
  // At a multiple of 64 bytes, or 0 if there is no room.
  virtual Address reserve(int64_t bytes) = 0;
  // Waits for whatever work may still use the block.
  virtual void release(Address address) = 0;
  // Waits for work that keeps dropped buffers alive, and lets those go.
  virtual void reclaim() {}
};

class Allocator;
class IndexChecks;

// Memory of the caller's.
struct Loan {
  Address begin = 0;
  Address end = 0;
  bool writable = false;
  std::shared_ptr<const void> owner;
};

// A block in use, a part of one, or a loan. An empty buffer has the address 0.
class Buffer final : public ir::Storage {
 public:
  Buffer(Allocator& allocator, StreamId stream, Address address, int64_t size)
      : allocator_(allocator), stream_(stream), address_(address), size_(size) {}
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() override;  // Calls no driver itself, so it is safe at exit and after a fork.

  Address address() const { return address_; }
  int64_t size() const { return size_; }
  const Allocator& allocator() const { return allocator_; }
  StreamId stream() const { return stream_; }  // The one that wrote it.
  void move_to(StreamId stream) { stream_ = stream; }

  std::shared_ptr<IndexChecks> checks;  // Of the evaluation that wrote it, if that had any.
  std::unique_ptr<const Loan> loan;
  std::shared_ptr<const ir::Storage> whole;  // If it is only a part of that.
  std::atomic<bool> exported = false;        // Work that we know nothing of may read it.
  std::atomic<uint64_t> followers = 0;       // A bit for each other stream that has waited for it.

 private:
  Allocator& allocator_;
  StreamId stream_;
  Address address_;
  int64_t size_;
};

inline const Buffer& buffer_of(const ir::Storage& storage) {
  return static_cast<const Buffer&>(storage);
}

inline Buffer& buffer_of(ir::Storage& storage) { return static_cast<Buffer&>(storage); }

// Any thread may use it. It must outlive its buffers.
class Allocator {
 public:
  struct Usage {
    int64_t in_use = 0;
    int64_t peak = 0;
    int64_t cached = 0;
  };

  Allocator(Device device, Memory& memory) : device_(device), memory_(memory) {}

  // Throws OutOfMemory if there is no room even with the cache emptied.
  std::shared_ptr<Buffer> allocate(int64_t bytes, StreamId stream = kDefaultStream);
  // The block that such a call gave before, or null unless it has been freed lately.
  std::shared_ptr<Buffer> allocate_again(Address address, int64_t bytes, StreamId stream);
  // These two count toward no usage.
  std::shared_ptr<Buffer> borrow(Address address, Loan loan);
  std::shared_ptr<Buffer> part_of(const std::shared_ptr<ir::Storage>& whole, int64_t offset);

  Device device() const { return device_; }
  Usage usage() const;
  void reset_peak();
  void empty_cache();
  void set_limit(int64_t bytes);
  // In between, the stream's free blocks stay in the cache.
  void pin(StreamId stream);
  void unpin(StreamId stream);

 private:
  friend Buffer;
  static constexpr int64_t kNoLimit = std::numeric_limits<int64_t>::max();

  void recycle(StreamId stream, Address address, int64_t size);

  // These need the mutex.
  Address reuse(StreamId stream, int64_t size, Address wanted = 0);
  std::shared_ptr<Buffer> hand_out(StreamId stream, Address address, int64_t size);
  Address reserve(int64_t size);
  void release_cached();
  std::string describe_failure(int64_t bytes) const;

  const Device device_;
  Memory& memory_;

  mutable std::mutex mutex_;
  absl::flat_hash_map<std::pair<StreamId, int64_t>, std::vector<Address>> free_lists_;  // By size.
  absl::flat_hash_set<StreamId> pinned_;
  Usage usage_;
  int64_t most_ever_ = 0;  // A peak that nobody resets.
  int64_t limit_ = kNoLimit;
};

}  // namespace lazyfuse::runtime

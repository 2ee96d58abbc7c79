#include "runtime/allocator.h"

#include <algorithm>
#include <bit>
#include <sstream>

#include "ir/pool.h"
#include "ir/shape.h"
#include "lazyfuse/error.h"

namespace lazyfuse::runtime {
namespace {

constexpr int64_t kMiB = int64_t{1} << 20;
constexpr int64_t kBeyondAnyDevice = int64_t{1} << 56;

// Sizes that drift leave blocks behind that never fit again. The cache is dropped once it is this
// much larger than the program has ever needed.
constexpr int64_t kCacheFactor = 4;
constexpr int64_t kCacheSlack = 256 * kMiB;

// How far down a free list a certain block is looked for.
constexpr int64_t kLongestSearch = 256;

// Eight sizes for each power of two, so that nearby requests share blocks and waste little.
int64_t block_size(int64_t bytes) {
  const auto power = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)));
  return ir::round_up(bytes, std::clamp<int64_t>(power / 8, 256, 64 * kMiB));
}

}  // namespace

Buffer::~Buffer() {
  if (size_ == 0) return;
  const bool may_be_busy = exported && allocator_.device().is_cuda();
  allocator_.recycle(may_be_busy ? kNoStream : stream_, address_, size_);
}

std::shared_ptr<Buffer> Allocator::allocate(int64_t bytes, StreamId stream) {
  if (bytes == 0) return std::allocate_shared<Buffer>(ir::Pooled<Buffer>(), *this, stream, 0, 0);
  const int64_t size = block_size(std::min(bytes, kBeyondAnyDevice));

  std::unique_lock lock(mutex_);
  Address address = reuse(stream, size);
  if (address == 0) address = reserve(size);
  if (address == 0) {
    lock.unlock();
    memory_.reclaim();
    lock.lock();
    address = reserve(size);
  }
  if (address == 0) throw OutOfMemory(describe_failure(bytes));
  return hand_out(stream, address, size);
}

std::shared_ptr<Buffer> Allocator::allocate_again(Address address, int64_t bytes, StreamId stream) {
  if (address == 0) return nullptr;
  const int64_t size = block_size(bytes);
  const std::scoped_lock lock(mutex_);
  return reuse(stream, size, address) == 0 ? nullptr : hand_out(stream, address, size);
}

std::shared_ptr<Buffer> Allocator::hand_out(StreamId stream, Address address, int64_t size) {
  usage_.in_use += size;
  usage_.peak = std::max(usage_.peak, usage_.in_use);
  most_ever_ = std::max(most_ever_, usage_.in_use);
  return std::allocate_shared<Buffer>(ir::Pooled<Buffer>(), *this, stream, address, size);
}

std::shared_ptr<Buffer> Allocator::borrow(Address address, Loan loan) {
  auto buffer = std::make_shared<Buffer>(*this, kDefaultStream, address, 0);
  buffer->loan = std::make_unique<const Loan>(std::move(loan));
  return buffer;
}

std::shared_ptr<Buffer> Allocator::part_of(const std::shared_ptr<ir::Storage>& whole,
                                           int64_t offset) {
  const Buffer& all = buffer_of(*whole);
  auto part = std::allocate_shared<Buffer>(ir::Pooled<Buffer>(), *this, all.stream(),
                                           all.address() + offset, 0);
  part->whole = whole;
  return part;
}

Allocator::Usage Allocator::usage() const {
  const std::scoped_lock lock(mutex_);
  return usage_;
}

void Allocator::reset_peak() {
  const std::scoped_lock lock(mutex_);
  usage_.peak = usage_.in_use;
}

void Allocator::empty_cache() {
  const std::scoped_lock lock(mutex_);
  release_cached();
}

void Allocator::set_limit(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  limit_ = bytes;
  if (usage_.in_use + usage_.cached > limit_) release_cached();
}

void Allocator::pin(StreamId stream) {
  const std::scoped_lock lock(mutex_);
  pinned_.insert(stream);
}

void Allocator::unpin(StreamId stream) {
  const std::scoped_lock lock(mutex_);
  pinned_.erase(stream);
}

void Allocator::recycle(StreamId stream, Address address, int64_t size) {
  const std::scoped_lock lock(mutex_);
  free_lists_[{stream, size}].push_back(address);
  usage_.in_use -= size;
  usage_.cached += size;
}

Address Allocator::reuse(StreamId stream, int64_t size, Address wanted) {
  if (stream == kNoStream) return 0;
  const auto list = free_lists_.find({stream, size});
  if (list == free_lists_.end() || list->second.empty()) return 0;
  if (usage_.in_use + usage_.cached > limit_) return 0;  // The limit fell while they were in use.
  std::vector<Address>& free = list->second;
  if (wanted != 0) {
    const auto end = free.rbegin() + std::min(std::ssize(free), kLongestSearch);
    const auto found = std::find(free.rbegin(), end, wanted);
    if (found == end) return 0;
    std::swap(*found, free.back());
  }
  const Address address = free.back();
  free.pop_back();
  usage_.cached -= size;
  return address;
}

Address Allocator::reserve(int64_t size) {
  if (usage_.in_use + usage_.cached + size > limit_ ||
      usage_.cached > kCacheFactor * most_ever_ + kCacheSlack ||
      (usage_.cached > 0 && !memory_.has_room(size))) {
    release_cached();
  }
  if (usage_.in_use + usage_.cached + size > limit_) return 0;
  const Address address = memory_.reserve(size);
  if (address != 0 || usage_.cached == 0) return address;
  release_cached();
  return memory_.reserve(size);
}

void Allocator::release_cached() {
  for (auto& [stream_and_size, addresses] : free_lists_) {
    if (pinned_.contains(stream_and_size.first)) continue;
    for (; !addresses.empty(); addresses.pop_back()) {
      memory_.release(addresses.back());
      usage_.cached -= stream_and_size.second;
    }
  }
  absl::erase_if(free_lists_, [](const auto& list) { return list.second.empty(); });
}

std::string Allocator::describe_failure(int64_t bytes) const {
  std::ostringstream text;
  text << "out of memory on " << device_ << ": cannot allocate " << bytes << " bytes with "
       << usage_.in_use << " in use";
  if (limit_ != kNoLimit) text << " and a limit of " << limit_;
  return text.str();
}

}  // namespace lazyfuse::runtime

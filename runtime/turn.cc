#include "runtime/turn.h"

#include <utility>

#include "lazyfuse/error.h"
#include "runtime/cuda/streams.h"

namespace lazyfuse::runtime {

bool is_captured(Device device) {
  return device.is_cuda() && has_stream_scope() && backend(device).streams()->is_captured();
}

Turn::Turn(Backend& backend) : backend_(backend) {
  if (tracking) {
    begin();
  } else if (Streams* streams = backend.streams()) {
    streams->refuse_if_captured(CU_STREAM_LEGACY);
  }
}

void Turn::begin() {
  if (Streams* streams = backend_.streams()) {
    state_ = &streams->begin(JoinCapture::has_joined());
    stream_ = state_->id;
  }
}

void Turn::end() noexcept {
  try {
    if (state_ == nullptr) begin();  // Another thread may have started tracking meanwhile.
    if (state_ != nullptr) backend_.streams()->end(*state_, std::move(kept_));
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the driver's next call fails too.
  }
}

void Turn::follow(StreamId other) {
  if (is_tracked() && other != stream_) backend_.streams()->follow(*state_, other);
}

void Turn::use(const std::shared_ptr<ir::Storage>& storage) {
  if (!is_tracked()) return;
  Buffer& buffer = buffer_of(*storage);
  if (buffer.loan) {  // The order of work on borrowed memory is the lender's to keep.
    if (buffer.loan->owner) kept_.push_back(storage);
    return;
  }
  if (buffer.stream() == stream_) return;
  kept_.push_back(storage);
  const uint64_t bit = stream_ < 64 ? uint64_t{1} << stream_ : 0;
  if ((buffer.followers & bit) != 0) return;
  follow(buffer.stream());
  buffer.followers |= bit;
}

void Turn::adopt(std::shared_ptr<ir::Storage>& storage) {
  Buffer& buffer = buffer_of(*storage);
  if (is_captured() && buffer.stream() != stream_) {  // Each replay needs the same value.
    use(storage);
    const std::shared_ptr<Buffer> copy = backend_.allocator.allocate(buffer.size(), stream_);
    backend_.copy(copy->address(), buffer.address(), buffer.size());
    storage = copy;
    return;
  }
  follow(buffer.stream());
  buffer.move_to(stream_);
  buffer.followers = 0;
}

std::shared_ptr<Buffer> Turn::lasting_zeros(int64_t bytes) const {
  return backend_.streams()->captures.zeros(*state_, bytes);
}

std::vector<uint64_t> take_words(const Buffer& buffer, int64_t count) {
  return backend(buffer.allocator().device()).streams()->captures.take_words(buffer, count);
}

void fetch(const Buffer& buffer, int64_t offset, void* to, int64_t bytes) {
  Backend& device = backend(buffer.allocator().device());
  Turn turn(device);
  turn.follow(buffer.stream());
  device.download(to, buffer.address() + offset, bytes);
}

}  // namespace lazyfuse::runtime

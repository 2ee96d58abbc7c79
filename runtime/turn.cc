#include "runtime/turn.h"

#include <utility>

#include "lazyfuse/error.h"
#include "runtime/cuda/streams.h"

namespace lazyfuse::runtime {

Turn::Turn(Backend& backend) : backend_(backend) {
  if (tracking) {
    begin();
  } else if (Lanes* lanes = backend.lanes()) {
    lanes->refuse_if_captured(CU_STREAM_LEGACY);
  }
}

void Turn::begin() {
  if (Lanes* lanes = backend_.lanes()) {
    lane_ = &lanes->begin();
    stream_ = lane_->id;
  }
}

void Turn::end() noexcept {
  try {
    if (lane_ == nullptr) begin();  // Another thread may have started tracking meanwhile.
    if (lane_ != nullptr) backend_.lanes()->end(*lane_, std::move(kept_));
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the driver's next call fails too.
  }
}

void Turn::follow(StreamId other) {
  if (is_tracked() && other != stream_) backend_.lanes()->follow(*lane_, other);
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

void Turn::adopt(Buffer& buffer) {
  follow(buffer.stream());
  buffer.move_to(stream_);
  buffer.followers = 0;
}

void fetch(const Buffer& buffer, int64_t offset, void* to, int64_t bytes) {
  Backend& device = backend(buffer.allocator().device());
  Turn turn(device);
  turn.follow(buffer.stream());
  device.download(to, buffer.address() + offset, bytes);
}

}  // namespace lazyfuse::runtime

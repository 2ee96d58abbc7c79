#include "runtime/cuda/captures.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace lazyfuse::runtime {

StreamState& Captures::state_for(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  cuuint64_t number = 0;
  CUgraph graph = nullptr;
  gpu_.check(
      gpu_.driver.cuStreamGetCaptureInfo_v2(stream, &status, &number, &graph, nullptr, nullptr),
      "cuStreamGetCaptureInfo");
  if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE) {
    refuse_gpu(gpu_.index, "an earlier call has invalidated the capture of the stream in scope");
  }

  // The streams of one capture may run at once, so each has a state.
  const std::scoped_lock lock(mutex_);
  for (Capture& capture : captures_) {
    if (capture.number == number && capture.state.stream == stream) return capture.state;
  }
  Capture& capture = captures_.emplace_back();
  capture.state.id = next_id_++;
  capture.state.stream = stream;
  watch(capture, graph);
  capture.number = number;
  allocator_.pin(capture.state.id);
  return capture.state;
}

// The driver counts the graph's copies and runs, and calls back on a thread that may not call it.
void Captures::watch(Capture& capture, CUgraph graph) {
  const Driver& driver = gpu_.driver;
  const auto note = [](void* watched) { static_cast<Capture*>(watched)->is_destroyed = true; };
  CUuserObject object = nullptr;
  gpu_.check(
      driver.cuUserObjectCreate(&object, &capture, note, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC),
      "cuUserObjectCreate");
  gpu_.check(driver.cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE),
             "cuGraphRetainUserObject");
}

void Captures::keep(const StreamState& state, Kept buffers) {
  const std::scoped_lock lock(mutex_);
  const auto is_own = [&](const Capture& capture) { return &capture.state == &state; };
  std::ranges::move(buffers, std::back_inserter(std::ranges::find_if(captures_, is_own)->kept));
}

std::shared_ptr<Buffer> Captures::zeros(const StreamState& state, int64_t bytes) {
  std::shared_ptr<Buffer> buffer = allocator_.allocate(bytes, kNoStream);
  const Relaxed current(gpu_);
  clear(buffer->address(), bytes);
  keep(state, {buffer});
  return buffer;
}

std::vector<uint64_t> Captures::take_words(const Buffer& buffer, int64_t count) {
  std::vector<uint64_t> words(count);
  const auto bytes = static_cast<int64_t>(count * sizeof(uint64_t));
  const Relaxed current(gpu_);
  gpu_.check(gpu_.driver.cuMemcpyDtoHAsync(words.data(), buffer.address(), bytes, aside()),
             "cuMemcpyDtoHAsync");
  gpu_.check(gpu_.driver.cuStreamSynchronize(aside()), "cuStreamSynchronize");
  if (std::ranges::count(words, 0) < count) clear(buffer.address(), bytes);
  return words;
}

CUstream Captures::aside() {
  const std::scoped_lock lock(mutex_);
  if (aside_ == nullptr) {
    gpu_.check(gpu_.driver.cuStreamCreate(&aside_, CU_STREAM_NON_BLOCKING), "cuStreamCreate");
  }
  return aside_;
}

void Captures::clear(Address address, int64_t bytes) {
  gpu_.check(gpu_.driver.cuMemsetD8Async(address, 0, bytes, aside()), "cuMemsetD8Async");
  gpu_.check(gpu_.driver.cuStreamSynchronize(aside()), "cuStreamSynchronize");
}

void Captures::release_destroyed() {
  std::list<Capture> destroyed;  // They go last, without the mutex.
  const std::scoped_lock lock(mutex_);
  for (auto next = captures_.begin(); next != captures_.end();) {
    const auto capture = next++;
    if (!capture->is_destroyed) continue;
    allocator_.unpin(capture->state.id);
    destroyed.splice(destroyed.end(), captures_, capture);
  }
}

}  // namespace lazyfuse::runtime

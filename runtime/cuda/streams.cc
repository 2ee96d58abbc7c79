#include "runtime/cuda/streams.h"

#include <algorithm>
#include <utility>

#include "ir/kernel/launch_table.h"
#include "lazyfuse/error.h"
#include "runtime/turn.h"

namespace lazyfuse::runtime {
namespace {

constexpr size_t kCounterBytes = sizeof(uint32_t) * ir::kMostMembers;

// These lists are linked by hand, so that a static destructor finds them in order.
struct Scope {
  CUstream stream;
  uint64_t number;
  Scope* outer;
};
thread_local Scope* innermost_scope = nullptr;

struct Visit {
  const Streams* streams;
  StreamState* state;
  Visit* outer;
};
thread_local Visit* innermost_visit = nullptr;

template <class Link>
void pop(Link*& innermost) {
  delete std::exchange(innermost, innermost->outer);
}

}  // namespace

void enter_stream(CUstream_st* stream) {
  static std::atomic<uint64_t> scopes = 0;
  Turn::start_tracking();
  innermost_scope =
      new Scope{stream == nullptr ? CU_STREAM_LEGACY : stream, ++scopes, innermost_scope};
}

void leave_stream() { pop(innermost_scope); }

bool has_stream_scope() { return innermost_scope != nullptr; }

StreamState& Streams::begin(bool is_captured) {
  const bool may_have_work = gpu_.exists();
  release_finished();
  const Relaxed current(gpu_);
  const Choice choice = stream_in_scope();
  if (!is_captured) refuse_if_captured(choice.stream);

  // The allocator takes our mutex while it holds its own, and captures call the allocator.
  StreamState* capture = is_captured ? &captures.state_for(choice.stream) : nullptr;
  const std::scoped_lock lock(mutex_);
  if (!tracks_legacy_ && may_have_work) {
    refuse_if_captured(CU_STREAM_LEGACY);
    record(legacy_.latest, CU_STREAM_LEGACY);
  }
  tracks_legacy_ = true;
  StreamState& state = is_captured ? *capture : state_for(choice);
  innermost_visit = new Visit{this, &state, innermost_visit};
  if (!is_captured) ++state.turns;
  return state;
}

void Streams::follow(const StreamState& state, StreamId other) {
  if (other >= kFirstCapture) {
    throw DeviceError(
        "this tensor was computed while its stream was being captured, so only that capture can "
        "use it; let eval_into write it to a blob there");
  }
  const Relaxed current(gpu_);
  std::unique_lock lock(mutex_);
  CUevent latest = states_[other].latest;
  if (latest == nullptr) return;
  if (state.id < kFirstCapture) {
    return gpu_.check(driver_.cuStreamWaitEvent(state.stream, latest, 0), "cuStreamWaitEvent");
  }
  lock.unlock();  // A graph cannot wait for work outside it, so the host does.
  gpu_.check(driver_.cuEventSynchronize(latest), "cuEventSynchronize");
}

void Streams::end(StreamState& state, Kept kept) {
  pop(innermost_visit);
  if (state.id >= kFirstCapture) return captures.keep(state, std::move(kept));
  const std::scoped_lock lock(mutex_);
  --state.turns;
  const Current current(gpu_);
  if (!kept.empty()) {
    CUevent until = nullptr;
    record(until, state.stream);
    state.holds.push_back({until, std::move(kept)});
  }
  record(state.latest, state.stream);
}

// A stream runs one kernel at a time, so one set of counters serves them all.
Address Streams::counter() {
  StreamState& state = current();
  if (state.counter == 0 && state.id >= kFirstCapture) {
    state.counter = captures.zeros(state, kCounterBytes)->address();
  }
  if (state.counter != 0) return state.counter;
  const Relaxed current(gpu_);
  const std::scoped_lock lock(mutex_);
  if (state.counter == 0) {
    CUdeviceptr counter = 0;
    gpu_.check(driver_.cuMemAlloc(&counter, kCounterBytes), "cuMemAlloc");
    const CUresult cleared = driver_.cuMemsetD8Async(counter, 0, kCounterBytes, state.stream);
    if (cleared != CUDA_SUCCESS) driver_.cuMemFree(counter);
    gpu_.check(cleared, "cuMemsetD8Async");
    state.counter = counter;
  }
  return state.counter;
}

void Streams::wait(Whose whose) {
  if (!gpu_.exists()) return;
  const Relaxed current(gpu_);
  std::vector<CUevent> events;
  std::unique_lock lock(mutex_);
  const bool tracks_legacy = tracks_legacy_;
  for (const StreamState& state : states_) {
    const bool is_own = &state == &legacy_ || state.thread == std::this_thread::get_id();
    if (state.latest != nullptr && (is_own || whose == Whose::every_thread)) {
      events.push_back(state.latest);
    }
  }
  lock.unlock();
  if (!tracks_legacy) {
    refuse_if_captured(CU_STREAM_LEGACY);
    gpu_.check(driver_.cuStreamSynchronize(CU_STREAM_LEGACY), "cuStreamSynchronize");
  }
  for (CUevent event : events) gpu_.check(driver_.cuEventSynchronize(event), "cuEventSynchronize");
}

void Streams::release_finished() {
  captures.release_destroyed();
  std::vector<Kept> finished;  // Destroyed last, in the caller's context and without the mutex.
  const std::scoped_lock lock(mutex_);
  for (StreamState& state : states_) {
    if (state.holds.empty()) continue;
    const Relaxed current(gpu_);
    for (; !state.holds.empty() && has_passed(state.holds.front().until); state.holds.pop_front()) {
      spare_events_.push_back(state.holds.front().until);
      finished.push_back(std::move(state.holds.front().buffers));
    }
  }
}

StreamState& Streams::current() {
  for (const Visit* visit = innermost_visit; visit != nullptr; visit = visit->outer) {
    if (visit->streams == this) return *visit->state;
  }
  return legacy_;
}

Streams::Choice Streams::stream_in_scope() {
  for (const Scope* scope = innermost_scope; scope != nullptr; scope = scope->outer) {
    // The default streams are those of whichever context is current, which is ours.
    CUcontext context = nullptr;
    gpu_.check(driver_.cuStreamGetCtx(scope->stream, &context), "cuStreamGetCtx");
    if (context == gpu_.get()) return {scope->stream, scope->number};
    const Current theirs(gpu_, context);
    CUdevice device = 0;
    gpu_.check(driver_.cuCtxGetDevice(&device), "cuCtxGetDevice");
    if (device == gpu_.device) {
      refuse_gpu(gpu_.index, "the stream in scope is not of its primary context");
    }
  }
  return {};
}

bool Streams::is_captured() {
  const Current current(gpu_);
  CUstream stream = stream_in_scope().stream;
  return stream != CU_STREAM_LEGACY && is_captured(stream);
}

bool Streams::is_captured(CUstream stream) {
  const Current current(gpu_);
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUresult result = driver_.cuStreamIsCapturing(stream, &status);
  if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) {
    refuse_gpu(gpu_.index, "the default stream would wait for a stream that is being captured");
  }
  gpu_.check(result, "cuStreamIsCapturing");
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

void Streams::refuse_if_captured(CUstream stream) {
  if (!is_captured(stream)) return;
  refuse_gpu(gpu_.index,
             "the stream in scope is being captured into a CUDA graph, which only eval_into can "
             "join");
}

StreamState& Streams::state_for(Choice choice) {
  if (choice.stream == CU_STREAM_LEGACY) return legacy_;
  const std::thread::id thread = std::this_thread::get_id();
  auto state = std::ranges::find_if(states_, [&](const StreamState& each) {
    return each.stream == choice.stream && each.thread == thread;
  });
  if (state == states_.end()) {
    state = std::find_if(states_.begin() + 1, states_.end(), [&](const StreamState& each) {
      return each.turns == 0 && has_passed(each.latest);
    });
  } else if (state->scope != choice.scope && state->latest != nullptr) {
    // It may be a new stream with an old one's handle.
    gpu_.check(driver_.cuStreamWaitEvent(choice.stream, state->latest, 0), "cuStreamWaitEvent");
  }
  if (state == states_.end()) {
    states_.emplace_back();
    state = states_.end() - 1;
    state->id = state - states_.begin();
  }
  state->stream = choice.stream;
  state->thread = thread;
  state->scope = choice.scope;
  return *state;
}

void Streams::record(CUevent& event, CUstream stream) {
  if (event == nullptr && spare_events_.empty()) {
    gpu_.check(driver_.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), "cuEventCreate");
  } else if (event == nullptr) {
    event = spare_events_.back();
    spare_events_.pop_back();
  }
  gpu_.check(driver_.cuEventRecord(event, stream), "cuEventRecord");
}

bool Streams::has_passed(CUevent event) const {
  const CUresult result = event == nullptr ? CUDA_SUCCESS : driver_.cuEventQuery(event);
  if (result != CUDA_ERROR_NOT_READY) gpu_.check(result, "cuEventQuery");
  return result == CUDA_SUCCESS;
}

}  // namespace lazyfuse::runtime

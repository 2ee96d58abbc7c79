// What a user can ask of the devices: to wait, to count, and to limit memory and threads.
#include <absl/strings/str_cat.h>

#include "lazyfuse/error.h"
#include "lazyfuse/runtime.h"
#include "runtime/backend.h"
#include "runtime/index_checks.h"
#include "runtime/threads.h"

namespace lazyfuse {

void synchronize() {
  for (runtime::Backend* backend : runtime::open_backends()) backend->synchronize();
  runtime::IndexChecks::throw_if_failed();
  runtime::IndexChecks::throw_if_replay_failed();
}

Stats stats(std::optional<Device> device) {
  Stats total{};
  for (const runtime::Backend* backend :
       device ? std::vector{&runtime::backend(*device)} : runtime::open_backends()) {
    const runtime::Allocator::Usage usage = backend->allocator.usage();
    total.kernels_launched += backend->kernels_launched;
    total.kernels_compiled += backend->kernels_compiled;
    total.bytes_in_use += usage.in_use;
    total.peak_bytes += usage.peak;
    total.bytes_cached += usage.cached;
  }
  return total;
}

void reset_peak_bytes() {
  for (runtime::Backend* backend : runtime::open_backends()) backend->allocator.reset_peak();
}

void empty_cache() {
  for (runtime::Backend* backend : runtime::open_backends()) backend->allocator.empty_cache();
}

void set_memory_limit(Device device, int64_t bytes) {
  if (bytes < 0) throw ArgumentError(absl::StrCat("set_memory_limit: ", bytes, " is negative"));
  runtime::backend(device).allocator.set_limit(bytes);
}

void set_num_threads(int count) {
  if (count < 1) throw ArgumentError(absl::StrCat("set_num_threads: ", count, " is less than 1"));
  runtime::set_thread_count(count);
}

}  // namespace lazyfuse

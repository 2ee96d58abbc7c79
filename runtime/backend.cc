#include "runtime/backend.h"

#include <mutex>

#include "runtime/cpu/cpu.h"
#include "runtime/cuda/gpu.h"

namespace lazyfuse::runtime {
namespace {

struct Registry {
  std::mutex mutex;
  std::vector<Backend*> backends;
};

Registry& registry() {
  static Registry registry;
  return registry;
}

}  // namespace

Backend& backend(Device device) {
  thread_local Backend* latest = nullptr;  // Spares nearly every call the lock.
  if (latest != nullptr && latest->allocator.device() == device) return *latest;

  auto& [mutex, backends] = registry();
  const std::scoped_lock lock(mutex);
  for (Backend* open : backends) {
    if (open->allocator.device() == device) return *(latest = open);
  }
  latest = (device.is_cuda() ? open_gpu(device.index()) : open_cpu()).release();
  backends.push_back(latest);
  return *latest;
}

std::vector<Backend*> open_backends() {
  const std::scoped_lock lock(registry().mutex);
  return registry().backends;
}

}  // namespace lazyfuse::runtime

// The one interface to a device: memory, copies, and loading and launching kernels.
#pragma once

#include <absl/functional/function_ref.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ir/kernel/kernel.h"
#include "ir/target.h"
#include "lazyfuse/device.h"
#include "runtime/allocator.h"

namespace lazyfuse::runtime {

// A kernel that a device has loaded, and keeps until the process ends.
struct Function {
  void* entry = nullptr;
  int threads = 1;
  int64_t shared_bytes = 0;    // On the CPU, a bound on its whole frame.
  int tensor_maps = 0;         // As in ir::Kernel.
  bool starts_early = false;   // As in ir::Kernel, if the driver allows it.
  bool calls_library = false;  // As in ir::Kernel.
};

struct Grid {
  int64_t blocks = 1;
  int64_t elements = 0;  // Of all blocks together; tells the CPU whether threads would pay.
};

// Launches that a device runs in order at one call, as often as it is asked.
class LaunchGraph {
 public:
  virtual ~LaunchGraph() = default;

  virtual void add(const Function& function, Grid grid, std::span<uint64_t> words) = 0;
  virtual void finish() = 0;  // Comes after the last `add`, and before the other two.
  // Gives a launch other words, in the runs to come.
  virtual void change(int position, const Function& function, Grid grid,
                      std::span<uint64_t> words) = 0;
  virtual void run() = 0;
};

class Streams;

// Any thread may use it. Its copies and launches go to the stream of the thread's Turn, or else to
// the default one, and take effect there in the order of the calls.
class Backend : protected Memory {
 public:
  explicit Backend(Device device) : allocator(device, *this) {}

  // None for the CPU, whose target is the code generator's to tell.
  virtual std::optional<ir::Target> gpu_target() const = 0;
  // Null unless it can run kernels that call cuBLASLt. The first call loads that, which is slow.
  virtual ir::Library* load_cublaslt() { return nullptr; }
  // Throws unless it can take work now. A GPU's context is otherwise created at its first use.
  virtual void start() {}

  virtual Streams* streams() { return nullptr; }  // None if all work is done when its call returns.
  // False if its kernels would surely fault at the address.
  virtual bool reaches(Address /*address*/) { return true; }

  // Both are done with the host's memory when they return.
  virtual void upload(Address to, const void* from, int64_t bytes) = 0;
  virtual void download(void* to, Address from, int64_t bytes) = 0;
  // Within the device. Benchmarks measure kernels against it.
  virtual void copy(Address to, Address from, int64_t bytes) = 0;
  virtual void clear(Address address, int64_t bytes) = 0;  // Does not wait.

  // `code` is what codegen::compile made of the kernel.
  virtual Function load(const ir::Kernel& kernel, const std::string& code) = 0;
  // What ir::Argument::Kind::counter stands for in this thread's next launch.
  virtual Address counter() = 0;
  virtual void launch(const Function& function, Grid grid, std::span<uint64_t> words) = 0;
  virtual std::unique_ptr<LaunchGraph> new_graph() { return nullptr; }  // Only a GPU has them.
  virtual void synchronize() = 0;  // Waits for this thread's work.
  // Waits for what `work` launches, and gives the seconds that the device spent on it.
  virtual double time(absl::FunctionRef<void()> work) = 0;

  Allocator allocator;
  std::atomic<int64_t> kernels_launched = 0;
  std::atomic<int64_t> kernels_compiled = 0;
};

// Throws DeviceError, saying why, if the device is missing or unusable. Backends are never
// destroyed: tensors may outlive main, and CUDA must not be called by then.
Backend& backend(Device device);

// Those that backend() has returned so far.
std::vector<Backend*> open_backends();

}  // namespace lazyfuse::runtime

#include "runtime/cpu/cpu.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <cstdlib>
#include <cstring>

#include "ir/kernel/launch_table.h"
#include "ir/shape.h"
#include "runtime/cpu/object_loader.h"
#include "runtime/float_mode.h"
#include "runtime/stack.h"
#include "runtime/threads.h"

namespace lazyfuse::runtime {
namespace {

constexpr int64_t kHugePage = 2 << 20;
constexpr int64_t kCopyChunk = 1 << 20;

// Fewer elements are done before another thread has woken.
constexpr int64_t kFewestToShare = 1 << 15;

char* pointer(Address address) { return std::bit_cast<char*>(address); }

void copy_bytes(char* to, const char* from, int64_t bytes) {
  parallel_for(ir::ceil_div(bytes, kCopyChunk), [&](int64_t first, int64_t last) {
    const int64_t begin = first * kCopyChunk;
    std::memcpy(to + begin, from + begin, std::min(last * kCopyChunk, bytes) - begin);
  });
}

// As if every register were spilled, with room for the math library's functions.
int64_t frame_bytes(const ir::Kernel& kernel) {
  int64_t bytes = ir::shared_bytes(kernel) + (16 << 10);
  for (const ir::Instruction& instruction : kernel.body) {
    bytes += instruction.type.lanes * std::max<int64_t>(element_size(instruction.type.dtype), 4);
  }
  return bytes;
}

class Cpu final : public Backend {
 public:
  Cpu() : Backend(Device::cpu()) {}

  std::optional<ir::Target> gpu_target() const override { return std::nullopt; }

  void upload(Address to, const void* from, int64_t bytes) override {
    copy_bytes(pointer(to), static_cast<const char*>(from), bytes);
  }

  void download(void* to, Address from, int64_t bytes) override {
    copy_bytes(static_cast<char*>(to), pointer(from), bytes);
  }

  void copy(Address to, Address from, int64_t bytes) override {
    copy_bytes(pointer(to), pointer(from), bytes);
  }

  void clear(Address address, int64_t bytes) override { std::memset(pointer(address), 0, bytes); }

  Function load(const ir::Kernel& kernel, const std::string& code) override {
    return {.entry = load_object(code, kernel.name), .shared_bytes = frame_bytes(kernel)};
  }

  // Threads launch at once, but each has one launch under way at most.
  Address counter() override {
    alignas(64) thread_local std::array<uint32_t, ir::kMostMembers> counters{};
    return std::bit_cast<Address>(counters.data());
  }

  void launch(const Function& function, Grid grid, std::span<uint64_t> words) override {
    const auto entry = reinterpret_cast<void (*)(const uint64_t*, int32_t)>(function.entry);
    const auto run = [&](int64_t first, int64_t last) {
      const StandardFloatMode mode;
      with_stack(function.shared_bytes, [&] {
        for (int64_t block = first; block < last; ++block) {
          entry(words.data(), static_cast<int32_t>(block));
        }
      });
    };
    if (grid.elements < kFewestToShare) {
      run(0, grid.blocks);
    } else {
      parallel_for(grid.blocks, run);
    }
  }

  void synchronize() override {}

  double time(absl::FunctionRef<void()> work) override {
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

 private:
  Address reserve(int64_t bytes) override {
    const bool huge = bytes >= kHugePage;
    void* block = nullptr;
    if (posix_memalign(&block, huge ? kHugePage : 64, bytes) != 0) return 0;
    if (huge) madvise(block, bytes, MADV_HUGEPAGE);  // Only a hint: small pages work too.
    return std::bit_cast<Address>(block);
  }

  void release(Address address) override { std::free(pointer(address)); }
};

}  // namespace

std::unique_ptr<Backend> open_cpu() { return std::make_unique<Cpu>(); }

}  // namespace lazyfuse::runtime

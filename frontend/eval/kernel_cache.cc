#include "frontend/eval/kernel_cache.h"

#include <absl/container/flat_hash_set.h>
#include <absl/container/node_hash_map.h>
#include <absl/hash/hash.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>
#include <mutex>
#include <string>
#include <utility>

#include "codegen/compile.h"
#include "frontend/inspect/log.h"
#include "frontend/planning.h"
#include "frontend/settings.h"
#include "runtime/disk_cache.h"
#include "runtime/threads.h"

namespace lazyfuse::frontend {
namespace {

struct Entry {
  std::mutex compiling;
  std::atomic<bool> ready = false;  // A failure leaves it unset, so the next use tries again.
  runtime::Function function;
};

// Of the body alone, which tells nearly all kernels apart.
struct KernelHash {
  size_t operator()(const ir::Kernel& kernel) const {
    size_t hash = 0;
    for (const ir::Instruction& instruction : kernel.body) {
      hash = absl::HashOf(hash, instruction.code, instruction.op, instruction.type.dtype,
                          instruction.immediate,
                          instruction.operands.empty() ? 0 : instruction.operands.back());
    }
    return hash;
  }
};

Entry& entry_of(const ir::Kernel& kernel, const runtime::Backend& backend) {
  using Entries = absl::node_hash_map<ir::Kernel, Entry, KernelHash>;
  static absl::node_hash_map<const runtime::Backend*, Entries> entries;
  static std::mutex mutex;

  const std::scoped_lock lock(mutex);
  return entries[&backend][kernel];
}

std::string compile(const ir::Kernel& kernel, runtime::Backend& backend) {
  const auto start = std::chrono::steady_clock::now();
  std::string code = codegen::compile(kernel, target_of(backend));
  if (switches().log) inspect::log_kernel(kernel, backend.allocator.device(), start);
  ++backend.kernels_compiled;
  return code;
}

std::string disk_key(const ir::Kernel& kernel, const runtime::Backend& backend) {
  // The rest of the target has had its effect on the kernel already.
  const ir::Target target = target_of(backend);
  return absl::StrCat(target.sm, " ", target.vector_bytes, " ", target.has_dot_products, "\n",
                      ir::to_string(kernel));
}

std::string find_or_compile(const ir::Kernel& kernel, runtime::Backend& backend) {
  if (cache_folder().empty()) return compile(kernel, backend);
  const runtime::DiskCache disk{.folder = cache_folder()};
  const std::string key = disk_key(kernel, backend);
  if (std::optional<std::string> found = disk.find(key)) return *std::move(found);
  std::string code = compile(kernel, backend);
  disk.store(key, code);
  return code;
}

void fill(Entry& entry, const ir::Kernel& kernel, runtime::Backend& backend) {
  const std::scoped_lock lock(entry.compiling);
  if (entry.ready) return;
  run_compiler([&] {
    entry.function =
        backend.load(kernel, kernel.calls_library ? "" : find_or_compile(kernel, backend));
  });
  entry.ready = true;
}

}  // namespace

std::vector<runtime::Function> load_kernels(std::span<const ir::Launch> launches,
                                            runtime::Backend& backend) {
  std::vector<Entry*> entries;
  std::vector<size_t> missing;
  absl::flat_hash_set<Entry*> seen;
  for (const ir::Launch& launch : launches) {
    Entry& entry = entry_of(launch.kernel, backend);
    if (!entry.ready && seen.insert(&entry).second) missing.push_back(entries.size());
    entries.push_back(&entry);
  }

  // Threads of their own: in the arena, a thread that waits for its launch could pick up a compile.
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < missing.size(); i = next++) {
      fill(*entries[missing[i]], launches[missing[i]].kernel, backend);
    }
  };
  std::vector<std::future<void>> helpers;
  for (int i = 1; i < std::ssize(missing) && i < runtime::thread_count(); ++i) {
    helpers.push_back(std::async(std::launch::async, work));
  }
  work();
  for (std::future<void>& helper : helpers) helper.get();

  std::vector<runtime::Function> functions(entries.size());
  std::ranges::transform(entries, functions.begin(), &Entry::function);
  return functions;
}

}  // namespace lazyfuse::frontend

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <iostream>

#include "frontend/inspect/explanation.h"
#include "frontend/inspect/system.h"
#include "frontend/inspect/wording.h"
#include "frontend/settings.h"
#include "lazyfuse/error.h"
#include "lazyfuse/runtime.h"
#include "runtime/cuda/gpu.h"
#include "runtime/disk_cache.h"
#include "runtime/threads.h"
#include "tools/commands.h"

namespace lazyfuse::tools {
namespace {

// What goes wrong is what the user came to read, so it takes the answer's place.
void print(const std::string& topic, absl::FunctionRef<std::string()> answer) {
  std::cout << absl::StrFormat("%-16s", topic);
  try {
    std::cout << answer() << "\n";
  } catch (const Error& error) {
    std::cout << error.what() << "\n";
  }
}

std::string cpu_text() {
  return absl::StrCat(inspect::counted(runtime::thread_count(), "thread"), ", vectors of ",
                      inspect::named_target("cpu").vector_bytes, " bytes");
}

std::string gpu_text(int index) {
  const ir::Target target = frontend::target_of(runtime::backend(Device::cuda(index)));
  return runtime::describe_gpu(index) + ", target " + inspect::target_name(target);
}

std::string cache_text() {
  const runtime::DiskCache cache{.folder = frontend::cache_folder()};
  if (cache.folder.empty()) return "off, by LAZYFUSE_CACHE=0 or for lack of a HOME";
  const runtime::DiskCache::Usage usage = cache.usage();
  if (!usage.exists) return cache.folder + ", not created yet";
  if (!usage.is_trusted) return cache.folder + ", ignored since another user could write it";
  return absl::StrCat(cache.folder, ", ", inspect::counted(usage.entries, "kernel"), " in ",
                      inspect::bytes_text(usage.bytes), " of at most ",
                      inspect::bytes_text(cache.most_bytes));
}

std::string graphviz_text() {
  inspect::run_program({"dot", "-Tsvg"}, "digraph {}");
  return "found";
}

}  // namespace

void info() {
  print("lazyfuse", [] { return LAZYFUSE_VERSION; });
  print("LLVM", [] { return LAZYFUSE_LLVM_VERSION; });
  print(".lf format", [] { return absl::StrCat(ir::kLfVersion); });
  print("cpu", cpu_text);
  for (int index = 0; index < std::max(cuda_device_count(), 1); ++index) {
    print(absl::StrCat("cuda:", index), [index] { return gpu_text(index); });
  }
  print("default device", [] { return inspect::device_text(default_device()); });
  print("disk cache", cache_text);
  print("Graphviz", graphviz_text);
}

}  // namespace lazyfuse::tools

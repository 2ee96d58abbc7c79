#include "frontend/inspect/watch.h"

#include <absl/strings/str_format.h>

#include <atomic>
#include <filesystem>

#include "frontend/inspect/forms.h"
#include "frontend/inspect/listing.h"
#include "frontend/inspect/log.h"
#include "frontend/inspect/switches.h"
#include "frontend/inspect/system.h"
#include "frontend/inspect/wording.h"
#include "frontend/planning.h"
#include "lazyfuse/error.h"

namespace lazyfuse::inspect {
namespace {

namespace fs = std::filesystem;

fs::path folder_of(int plan) {
  return fs::path(switches().dump_folder) / absl::StrFormat("%04d", plan);
}

// With a dump, it is the next whose folder is free: another run's files are never overwritten.
int take_number() {
  static std::atomic<int> latest = 0;
  const std::string& dump = switches().dump_folder;
  if (dump.empty()) return ++latest;
  std::error_code error;
  fs::create_directories(dump, error);
  while (!error) {
    const int number = ++latest;
    if (fs::create_directory(folder_of(number), error)) return number;
    if (error == std::errc::file_exists) error.clear();
  }
  throw Error(absl::StrFormat("LAZYFUSE_DUMP: cannot write in %s: %s", dump, error.message()));
}

// Each file is written as soon as it can be, so that a pass that fails leaves its input behind.
void dump_graphs(const fs::path& folder, const ir::Listing& listing, const ir::Target& target,
                 bool fuse) {
  write_file(folder / "graph.lf", ir::to_lf(listing));
  int passes = 0;
  frontend::verified_plan(listing.graph, target, fuse, [&](const char* pass, const ir::Plan& plan) {
    write_file(folder / absl::StrFormat("%02d-%s.txt", ++passes, pass), ir::to_string(plan.graph));
  });
}

}  // namespace

Watch::Watch(const frontend::Pending* pending, Device device, const ir::Target& target, bool fuse)
    : device_(device), fuse_(fuse) {
  const bool dumps = !switches().dump_folder.empty();
  if (pending == nullptr || !(dumps || switches().log || switches().profile)) return;
  number_ = take_number();
  const ir::Listing listing = listing_of(*pending);
  if (dumps) dump_graphs(folder_of(number_), listing, target, fuse);
  explanation_.emplace(listing, target, fuse);
  if (dumps) write_file(folder_of(number_) / "report.txt", to_text(*explanation_, true));
  start_ = std::chrono::steady_clock::now();
}

std::optional<Timing> Watch::timing(size_t launch) const {
  if (!explanation_ || !switches().profile) return {};
  const KernelFacts& facts = explanation_->kernels[launch];
  return Timing(device_, facts.name, short_text(facts.source), facts.bytes());
}

void Watch::finish() const {
  if (!explanation_ || !switches().log) return;
  log_plan(number_, *explanation_, device_, fuse_, start_);
}

}  // namespace lazyfuse::inspect

#include "frontend/inspect/watch.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_format.h>

#include <atomic>
#include <filesystem>
#include <mutex>

#include "frontend/inspect/forms.h"
#include "frontend/inspect/log.h"
#include "frontend/inspect/system.h"
#include "frontend/inspect/wording.h"
#include "frontend/settings.h"
#include "lazyfuse/error.h"

namespace lazyfuse::inspect {
namespace {

using frontend::switches;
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

ir::Listing without_scalars(ir::Listing listing) {
  listing.scalars.clear();
  for (ir::Listing& body : listing.bodies) body = without_scalars(std::move(body));
  return listing;
}

}  // namespace

void dump_loops_once(const ir::Listing& listing) {
  static std::mutex mutex;
  static absl::flat_hash_set<size_t> dumped;
  const size_t hash = std::hash<std::string>()(ir::to_lf(without_scalars(listing)));
  const std::scoped_lock lock(mutex);
  if (!dumped.insert(hash).second) return;
  write_file(folder_of(take_number()) / "loops.lf", ir::to_lf(listing));
}

Watch::Watch(ir::Listing listing, Device device, bool fuse)
    : listing_(std::move(listing)), device_(device), fuse_(fuse), number_(take_number()) {}

// Each file is written as soon as it can be, so that a pass that fails leaves its input behind.
frontend::LoweredPlan Watch::plan(const ir::Target& target) {
  const auto dump = [&](const std::string& name, auto text) {
    if (!switches().dump_folder.empty()) write_file(folder_of(number_) / name, text());
  };
  dump("graph.lf", [&] { return ir::to_lf(listing_); });
  int passes = 0;
  const auto dump_pass = [&](const char* pass, const ir::Plan& plan) {
    dump(absl::StrFormat("%02d-%s.txt", ++passes, pass), [&] { return ir::to_string(plan.graph); });
  };
  const auto start = std::chrono::steady_clock::now();
  frontend::LoweredPlan made = frontend::plan_and_lower(listing_.graph, target, fuse_, dump_pass);
  const auto planning = std::chrono::steady_clock::now() - start;

  explanation_.emplace(listing_, target, made);
  dump("report.txt", [&] { return to_text(*explanation_, true); });
  start_ = std::chrono::steady_clock::now() - planning;  // The log leaves out the report's time.
  return made;
}

std::optional<Timing> Watch::timing(size_t launch) const {
  if (!switches().profile) return {};
  const KernelFacts& facts = explanation_->kernels[launch];
  return Timing(device_, facts.name, short_text(facts.source), facts.bytes(),
                facts.estimate.seconds());
}

void Watch::finish() const {
  if (switches().log) log_plan(number_, *explanation_, device_, fuse_, start_);
}

}  // namespace lazyfuse::inspect

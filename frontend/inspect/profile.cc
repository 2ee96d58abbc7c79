#include "frontend/inspect/profile.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <tuple>
#include <vector>

#include "frontend/inspect/wording.h"

namespace lazyfuse::inspect {

struct Timing::Row {
  std::string device;
  std::string kernel;
  std::string source;
  int64_t launches = 0;
  double bytes = 0;
  double seconds = 0;
  double estimate = 0;
};

namespace {

using Row = Timing::Row;

struct Profile {
  std::mutex mutex;
  std::map<std::tuple<std::string, std::string, std::string>, Row> rows;
};

void print_profile();

Profile& profile() {
  // Here atexit does nothing: see runtime/immortal.cc.
  [[maybe_unused]] static const int registered =
      on_exit([](int /*status*/, void* /*argument*/) { print_profile(); }, nullptr);
  static Profile profile;
  return profile;
}

void print_profile() {
  std::vector<Row> rows;
  Row total;
  const std::scoped_lock lock(profile().mutex);
  for (const auto& [key, row] : profile().rows) {
    if (row.launches == 0) continue;
    rows.push_back(row);
    total.launches += row.launches;
    total.seconds += row.seconds;
  }
  std::ranges::stable_sort(rows, std::greater{}, &Row::seconds);

  absl::FPrintF(stderr, "lazyfuse: profile of %d launches in %s\n", total.launches,
                seconds_text(total.seconds));
  absl::FPrintF(stderr, "%6s %9s %8s %9s %9s %9s %7s  %-6s  %s\n", "share", "time", "launches",
                "each", "estimate", "bytes", "GB/s", "device", "kernel");
  for (const Row& row : rows) {
    const auto launches = static_cast<double>(row.launches);
    absl::FPrintF(stderr, "%5.1f%% %9s %8d %9s %9s %9s %7.1f  %-6s  %s%s%s\n",
                  100 * row.seconds / total.seconds, seconds_text(row.seconds), row.launches,
                  seconds_text(row.seconds / launches), seconds_text(row.estimate / launches),
                  bytes_text(static_cast<int64_t>(row.bytes / launches)),
                  row.bytes / row.seconds / 1e9, row.device, row.kernel,
                  row.source.empty() ? "" : " at ", row.source);
  }
}

}  // namespace

Timing::Timing(Device device, const std::string& kernel, const std::string& source, int64_t bytes,
               double estimate)
    : bytes_(bytes), estimate_(estimate) {
  const Row empty{device_text(device), kernel, source};
  const std::scoped_lock lock(profile().mutex);
  row_ = &profile().rows.try_emplace({empty.device, kernel, source}, empty).first->second;
}

void Timing::add(double seconds) const {
  const std::scoped_lock lock(profile().mutex);
  ++row_->launches;
  row_->bytes += static_cast<double>(bytes_);
  row_->seconds += seconds;
  row_->estimate += estimate_;
}

}  // namespace lazyfuse::inspect

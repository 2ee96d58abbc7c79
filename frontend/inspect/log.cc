#include "frontend/inspect/log.h"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <cstdio>
#include <deque>
#include <mutex>

#include "frontend/inspect/wording.h"
#include "frontend/settings.h"

namespace lazyfuse::inspect {
namespace {

using ir::Id;

constexpr size_t kPlansRemembered = 256;
constexpr int kPlansToWarn = 32;

struct PastPlan {
  int number;
  ir::Graph graph;
  Device device;
  bool fuse;
};

struct History {
  std::mutex mutex;
  std::deque<PastPlan> plans;                            // The latest first.
  absl::flat_hash_map<std::string, ir::Kernel> kernels;  // The latest of each device and name.
  absl::flat_hash_map<std::string, int> plans_of_line;
};

History& history() {
  static History history;
  return history;
}

std::string time_since(Instant start) {
  return seconds_text(std::chrono::duration<double>(Instant::clock::now() - start).count());
}

bool have_same_ops(const ir::Graph& a, const ir::Graph& b) {
  return std::ranges::equal(a.values, b.values, [](const ir::Value& x, const ir::Value& y) {
    return x.op == y.op && x.operands == y.operands;
  });
}

// Of a value from the one at its place in a graph with the same ops. Empty if there is none.
std::string difference(const ir::Graph& graph, const ir::Graph& past, Id id) {
  const ir::Value& now = graph[id];
  const ir::Value& then = past[id];
  const std::string name = now.op == ir::Op::input
                               ? absl::StrCat("input ", now.as<ir::Numbered>().number)
                               : absl::StrCat("%", id, " = ", op_text(now));
  if (type_text(now) != type_text(then)) {
    return absl::StrCat(name, " is ", type_text(now), ", not ", type_text(then));
  }
  if (now.attributes != then.attributes || now.backward != then.backward) {
    return absl::StrCat(ir::to_string(graph, id), " was ", ir::to_string(past, id));
  }
  if (now.dead != then.dead) return name + (now.dead ? " may" : " may not") + " be overwritten";
  if (now.held != then.held) return name + (now.held ? " is" : " is not") + " held by a tensor";
  return "";
}

std::string why_plan_is_new(const PastPlan& plan) {
  const std::deque<PastPlan>& plans = history().plans;
  const auto past = std::ranges::find_if(
      plans, [&](const PastPlan& other) { return have_same_ops(plan.graph, other.graph); });
  if (past == plans.end()) return "no recent plan has these ops";
  const std::string start = absl::StrCat("it has the ops of plan ", past->number, ", but ");
  if (plan.device != past->device) return start + "another device";
  if (plan.fuse != past->fuse) return start + (plan.fuse ? "fusion is on" : "fusion is off");
  for (Id id = 0; id < plan.graph.size(); ++id) {
    const std::string found = difference(plan.graph, past->graph, id);
    if (!found.empty()) return start + found;
  }
  if (plan.graph.outputs != past->graph.outputs) return start + "other outputs";
  return start + "that has left the cache, or another thread was still making it";
}

int widest_access(const ir::Kernel& kernel) {
  int lanes = 1;
  for (const ir::Instruction& instruction : kernel.body) {
    if (instruction.code == ir::Code::load) lanes = std::max(lanes, instruction.type.lanes);
  }
  return lanes;
}

std::string difference(const ir::Kernel& now, const ir::Kernel& then) {
  if (now.has_table != then.has_table) return now.has_table ? "serves a combo" : "serves no combo";
  if (now.arrays.size() != then.arrays.size()) return "has another number of buffers";
  if (!std::ranges::equal(now.arrays, then.arrays, {}, &ir::Array::dtype, &ir::Array::dtype)) {
    return "has other dtypes";
  }
  if (now.threads != then.threads)
    return absl::StrCat("has ", now.threads, " threads, not ", then.threads);
  if (widest_access(now) != widest_access(then)) {
    return absl::StrCat("loads ", widest_access(now), " elements at once, not ",
                        widest_access(then));
  }
  return "differs in its ops, alignments, merged dims, row length or index width";
}

}  // namespace

void log_plan(int number, const Explanation& explanation, Device device, bool fuse, Instant start) {
  const ir::Listing& recorded = explanation.recorded;
  const std::string source = short_text(recorded.sources[recorded.graph.outputs.front()]);
  PastPlan plan{number, recorded.graph, device, fuse};
  const std::scoped_lock lock(history().mutex);
  absl::FPrintF(stderr, "lazyfuse: plan %d%s%s, %s for %s, took %s: %s\n", number,
                source.empty() ? "" : " at ", source,
                counted(std::ssize(explanation.kernels), "kernel"), device_text(device),
                time_since(start), why_plan_is_new(plan));
  if (!source.empty() && ++history().plans_of_line[source] == kPlansToWarn) {
    absl::FPrintF(
        stderr,
        "lazyfuse: warning: %s has needed %d plans. If it is in a loop, give each turn the "
        "same shapes and slices: pad them, and take what moves by an index tensor\n",
        source, kPlansToWarn);
  }
  history().plans.push_front(std::move(plan));
  if (history().plans.size() > kPlansRemembered) history().plans.pop_back();
}

void log_flush(std::source_location where, int64_t tensors) {
  const std::string source = short_text({where.file_name(), static_cast<int>(where.line())});
  absl::FPrintF(stderr,
                "lazyfuse: evaluating %s unasked%s%s: the pending graph has grown long or old\n",
                counted(tensors, "tensor"), source.empty() ? "" : " at ", source);
}

void log_recording(std::source_location where, const std::string& why) {
  const std::string source = short_text({where.file_name(), static_cast<int>(where.line())});
  absl::FPrintF(stderr, "lazyfuse: recording the function compiled at %s: %s\n", source, why);
}

void log_kernel(const ir::Kernel& kernel, Device device, Instant start) {
  const std::scoped_lock lock(history().mutex);
  const auto [past, is_first] =
      history().kernels.try_emplace(device_text(device) + kernel.name, kernel);
  const std::string why =
      is_first ? "it is new to this process"
               : "unlike the last of its name, it " + difference(kernel, past->second);
  absl::FPrintF(stderr, "lazyfuse: compiling %s for %s took %s: %s, and the disk cache %s\n",
                kernel.name, device_text(device), time_since(start), why,
                frontend::cache_folder().empty() ? "is off" : "lacks it");
  past->second = kernel;
}

}  // namespace lazyfuse::inspect

#include "frontend/eval/readings.h"

#include <absl/container/btree_map.h>

#include <algorithm>
#include <bit>
#include <mutex>
#include <ranges>
#include <utility>
#include <vector>

#include "frontend/eval/evaluate.h"
#include "ir/record/tape.h"

namespace lazyfuse::frontend {
namespace {

// The readings that may still be pending, by the memory that each reads.
class Readings {
 public:
  void add(const ir::NodeRef& reading, const runtime::Loan& loan) {
    const std::scoped_lock lock(mutex_);
    if (entries_.size() >= limit_) forget_expired();
    const int bits = std::bit_width(loan.end - loan.begin);
    entries_.emplace(Key(bits, loan.begin), Entry{reading, loan.end, ++count_});
  }

  // The host and the GPUs share one address space, so the device plays no part.
  void evaluate_those_of(const runtime::Loan& loan) {
    std::vector<std::pair<uint64_t, ir::NodeRef>> found;
    std::unique_lock lock(mutex_);
    for (auto entry = entries_.begin(); entry != entries_.end();) {
      const int bits = entry->first.first;
      const runtime::Address reach = std::min(loan.begin, runtime::Address{1} << bits);
      entry = entries_.lower_bound({bits, loan.begin - reach});
      while (entry != entries_.end() && entry->first < Key(bits, loan.end)) {
        ir::NodeRef reading = entry->second.reading.lock();
        if (!reading) {
          entry = entries_.erase(entry);
          continue;
        }
        if (entry->second.end > loan.begin)
          found.emplace_back(entry->second.turn, std::move(reading));
        ++entry;
      }
      entry = entries_.lower_bound({bits + 1, 0});
    }
    lock.unlock();

    std::ranges::sort(found);  // The plan must not depend on addresses.
    const auto nodes = std::views::values(found);
    evaluate(std::vector(nodes.begin(), nodes.end()));
  }

 private:
  // The bits of a length, and where it begins. Among those of one length, the ones that overlap a
  // range begin close to it.
  using Key = std::pair<int, runtime::Address>;
  struct Entry {
    std::weak_ptr<ir::Node> reading;
    runtime::Address end;
    uint64_t turn;
  };

  void forget_expired() {
    absl::erase_if(entries_, [](const auto& entry) { return entry.second.reading.expired(); });
    limit_ = 2 * entries_.size() + 16;
  }

  std::mutex mutex_;
  absl::btree_multimap<Key, Entry> entries_;
  size_t limit_ = 0;
  uint64_t count_ = 0;
};

Readings& readings() {
  static Readings readings;
  return readings;
}

}  // namespace

ir::NodeRef new_reading(const ir::Node& blob) {
  ir::NodeRef reading = ir::expr::untraced_copy({blob.operands[0]}).node;
  readings().add(reading, loan_of(blob));
  return reading;
}

void evaluate_readings_of(const runtime::Loan& loan) { readings().evaluate_those_of(loan); }

}  // namespace lazyfuse::frontend

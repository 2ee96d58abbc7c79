#include "frontend/eval/readings.h"

#include <mutex>
#include <vector>

#include "frontend/eval/evaluate.h"
#include "ir/record/tape.h"

namespace lazyfuse::frontend {
namespace {

// The readings that may still be pending, with the memory that each reads.
class Readings {
 public:
  void add(const ir::NodeRef& reading, const runtime::Loan& loan) {
    const std::scoped_lock lock(mutex_);
    if (entries_.size() == entries_.capacity()) {
      forget_expired();
      entries_.reserve(2 * entries_.size());
    }
    entries_.push_back({reading, loan.begin, loan.end});
  }

  // The host and the GPUs share one address space, so the device plays no part.
  void evaluate_those_of(const runtime::Loan& loan) {
    std::vector<ir::NodeRef> found;
    std::unique_lock lock(mutex_);
    forget_expired();
    for (const Entry& entry : entries_) {
      if (entry.begin >= loan.end || loan.begin >= entry.end) continue;
      if (ir::NodeRef reading = entry.reading.lock()) found.push_back(std::move(reading));
    }
    lock.unlock();
    evaluate(found);
  }

 private:
  struct Entry {
    std::weak_ptr<ir::Node> reading;
    runtime::Address begin;
    runtime::Address end;
  };

  void forget_expired() {
    std::erase_if(entries_, [](const Entry& entry) { return entry.reading.expired(); });
  }

  std::mutex mutex_;
  std::vector<Entry> entries_;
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

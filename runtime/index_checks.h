// How a kernel's bad index becomes an IndexError. Each check of an evaluation has a word of device
// memory, which stays 0 unless a kernel leaves the bad index there. Reads fetch these words.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <source_location>
#include <span>
#include <string>
#include <vector>

#include "runtime/turn.h"

namespace lazyfuse::runtime {

// One op's check of an index tensor.
struct IndexCheck {
  std::source_location where;
  DType dtype = int64;  // Of the index.
  int64_t extent = 0;
  bool of_classes = false;
  bool of_draws = false;
};

// The checks of one evaluation.
class IndexChecks {
 public:
  // Null if there are none. The thread must launch their kernels before it calls this class again.
  static std::shared_ptr<IndexChecks> start(Backend& backend, const Turn& turn,
                                            std::vector<IndexCheck> checks);

  // Throws if one of the given checks has failed; or else, once, if one that this thread started
  // has. It waits for their kernels.
  static void throw_if_failed(IndexChecks* given = nullptr);

  // Throws, once, if a check has failed in a finished replay of one of the user's CUDA graphs.
  static void throw_if_replay_failed();

  Address address(int64_t check) const;

 private:
  struct Page;
  struct Backlog;
  static Backlog& backlog();
  static std::vector<std::shared_ptr<IndexChecks>>& captured();  // Needs the mutex.

  std::string failure_in(std::span<const uint64_t> words) const;
  void settle(std::span<const uint64_t> words);

  int64_t first_word_ = 0;
  std::vector<IndexCheck> checks_;
  // One mutex guards these for all evaluations.
  std::shared_ptr<Page> page_;          // Only the evaluating thread changes it.
  std::optional<std::string> failure_;  // Unknown until it is settled, and empty if there is none.
  bool thrown_ = false;
};

}  // namespace lazyfuse::runtime

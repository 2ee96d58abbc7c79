// How a program that repeats on a GPU gives it many launches with one call.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "frontend/eval/step.h"

namespace lazyfuse::frontend {

// What a program remembers of its runs on one stream. It owns no block, but asks for the same ones
// again, so that few launches differ from one run to the next.
class Replay {
 public:
  static bool suits(std::span<const Step> steps);
  explicit Replay(std::span<const Step> steps);

  // Appends the blocks to the slots.
  void allocate(runtime::Allocator& allocator, std::span<const int64_t> block_bytes,
                runtime::StreamId stream, Storages& slots);
  void run(const Frame& frame);

 private:
  // Steps that can form one graph. Only the first may fill, and a library's call stands alone.
  struct Stretch {
    std::span<const Step> steps;
    std::unique_ptr<runtime::LaunchGraph> graph{};
    std::vector<uint64_t> blanks{};  // Of all its steps, as the graph has them.

    void build(const Frame& frame);
    void update(const Frame& frame);
    void run(const Frame& frame) const;
  };

  std::vector<Stretch> stretches_;
  std::vector<runtime::Address> blocks_;  // Of the last run.
  int plain_runs_ = 0;
};

}  // namespace lazyfuse::frontend

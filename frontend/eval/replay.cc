#include "frontend/eval/replay.h"

#include <algorithm>
#include <utility>

#include "lazyfuse/error.h"

namespace lazyfuse::frontend {
namespace {

// On an H100 a launch takes the host 3.4 us, a graph 1.5 us, and each change of it 0.4 us. But the
// GPU pauses longer between two graphs than between two launches.
constexpr size_t kFewestLaunches = 2;

// Building a graph costs about as much as these, so a program must have shown that it repeats.
constexpr int kPlainRuns = 3;

}  // namespace

bool Replay::suits(std::span<const Step> steps) {
  return steps.size() >= kFewestLaunches && !steps[0].timing;
}

Replay::Replay(std::span<const Step> steps) {
  const auto are_apart = [](const Step& step, const Step& next) {
    return step.function.calls_library || next.function.calls_library || !next.fills.empty();
  };
  for (auto first = steps.begin(); first != steps.end();) {
    const auto last = std::adjacent_find(first, steps.end(), are_apart);
    const auto end = last == steps.end() ? last : last + 1;
    stretches_.push_back({{first, end}});
    first = end;
  }
}

// The blocks that can be had again come first, so that no other takes their place.
void Replay::allocate(runtime::Allocator& allocator, std::span<const int64_t> block_bytes,
                      runtime::StreamId stream, Storages& slots) {
  const size_t first = slots.size();
  blocks_.resize(block_bytes.size());
  for (size_t i = 0; i < blocks_.size(); ++i) {
    slots.push_back(allocator.allocate_again(blocks_[i], block_bytes[i], stream));
  }
  for (size_t i = 0; i < blocks_.size(); ++i) {
    std::shared_ptr<ir::Storage>& slot = slots[first + i];
    if (!slot) slot = allocator.allocate(block_bytes[i], stream);
    blocks_[i] = runtime::buffer_of(*slot).address();
  }
}

void Replay::run(const Frame& frame) {
  if (plain_runs_ < kPlainRuns) {
    ++plain_runs_;
  } else {
    try {
      for (Stretch& stretch : stretches_) {
        if (stretch.steps.size() < kFewestLaunches) continue;
        stretch.graph ? stretch.update(frame) : stretch.build(frame);
      }
    } catch (const OutOfMemory&) {  // Plain launches need none.
      for (Stretch& stretch : stretches_) stretch.graph.reset();
      plain_runs_ = 0;
    }
  }
  for (const Stretch& stretch : stretches_) stretch.run(frame);
}

void Replay::Stretch::build(const Frame& frame) {
  std::unique_ptr<runtime::LaunchGraph> built = frame.backend.new_graph();
  blanks.clear();
  for (const Step& step : steps) {
    ir::PooledVector<uint64_t> words = step.words_in(frame);
    built->add(step.function, step.grid, words);
    for (const Step::Blank& blank : step.blanks) blanks.push_back(frame.word_of(blank.argument));
  }
  built->finish();
  graph = std::move(built);
}

void Replay::Stretch::update(const Frame& frame) {
  std::unique_ptr<runtime::LaunchGraph> changing = std::move(graph);  // A failure drops it.
  auto known = blanks.begin();
  for (int i = 0; i < std::ssize(steps); ++i) {
    const Step& step = steps[i];
    bool differs = false;
    for (const Step::Blank& blank : step.blanks) {
      const uint64_t word = frame.word_of(blank.argument);
      differs |= std::exchange(*known++, word) != word;
    }
    if (!differs) continue;
    ir::PooledVector<uint64_t> words = step.words_in(frame);
    changing->change(i, step.function, step.grid, words);
  }
  graph = std::move(changing);
}

void Replay::Stretch::run(const Frame& frame) const {
  if (!graph) {
    for (const Step& step : steps) step.run(frame);
    return;
  }
  steps[0].fill(frame);
  graph->run();
  for (const Step& step : steps) step.note_launch(frame);
}

}  // namespace lazyfuse::frontend

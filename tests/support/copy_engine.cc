#include "tests/support/copy_engine.h"

#include <algorithm>

namespace lazyfuse::testing {
namespace {

constexpr int kSize = 2;  // Of an element.
constexpr int64_t kWidth = ir::kPanelWidth;

}  // namespace

CopyEngine::CopyEngine(std::vector<ir::TensorMap> maps, CheckedMemory& memory)
    : maps_(std::move(maps)), memory_(memory) {
  const auto is_aligned = [](uint64_t bytes) { return bytes % 16 == 0; };
  for (const ir::TensorMap& map : maps_) {
    require(is_aligned(map.offset) && std::ranges::all_of(map.strides, is_aligned),
            "a tensor map is misaligned");
    require(map.lines <= 256, "a panel has too many lines");
  }
}

void CopyEngine::begin_block(int signals) { signals_.assign(signals, {}); }

void CopyEngine::barrier() {
  for (Signal& signal : signals_) signal.is_watched = false;
}

void CopyEngine::end_block() const {
  for (const Signal& signal : signals_)
    require(signal.expected == 0, "a panel is never waited for");
}

void CopyEngine::expect(int64_t signal, int64_t bytes) {
  require(at(signal).expected == 0 && !at(signal).is_watched, "a signal is still in use");
  at(signal).expected = bytes;
}

void CopyEngine::copy(size_t array, int64_t index, int64_t signal, int64_t map,
                      const Coordinates& first) {
  require(at(signal).expected > 0, "a panel is not expected");
  require(index % (8 * kWidth) == 0, "panels are misaligned");
  for (int64_t line = 0; std::cmp_less(line, maps_[map].lines); ++line) {
    for (int64_t along = 0; along < kWidth; ++along) {
      const int64_t element = index + line * kWidth + (along ^ line % 8 * 8);
      const Bits bits = load(maps_[map], {first[0] + along, first[1] + line, first[2], first[3]});
      memory_.start_arrival(array, element, bits);
      at(signal).elements.emplace_back(array, element);
    }
  }
}

void CopyEngine::wait(int64_t signal, int64_t turn) {
  Signal& waited = at(signal);
  require((turn - waited.waits) % 2 == 0, "a wait is for another turn of its signal");
  require(waited.expected > 0 && waited.expected == kSize * std::ssize(waited.elements),
          "a wait is for other bytes than were copied");
  for (const auto& [array, element] : waited.elements) memory_.end_arrival(array, element);
  waited = {.waits = waited.waits + 1, .is_watched = true, .elements = {}};
}

CopyEngine::Signal& CopyEngine::at(int64_t signal) {
  require(signal >= 0 && signal < std::ssize(signals_), "there is no such signal");
  return signals_[signal];
}

Bits CopyEngine::load(const ir::TensorMap& map, const Coordinates& place) {
  uint64_t byte = map.offset;
  for (size_t dim = 0; dim < place.size(); ++dim) {
    if (place[dim] < 0 || std::cmp_greater_equal(place[dim], map.extents[dim])) return 0;
    byte += place[dim] * (dim == 0 ? kSize : map.strides[dim - 1]);
  }
  return memory_.load(map.address, static_cast<int64_t>(byte / kSize), CheckedMemory::kSeveral);
}

}  // namespace lazyfuse::testing

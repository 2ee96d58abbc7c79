// TMA for the simulator. A panel is undefined from the start of its copy until the wait for it.
#pragma once

#include <array>
#include <utility>
#include <vector>

#include "tests/support/checked_memory.h"

namespace lazyfuse::testing {

class CopyEngine {
 public:
  using Coordinates = std::array<int64_t, ir::TensorMap::kRank>;

  // The address of each map is the number of an array of the memory.
  CopyEngine(std::vector<ir::TensorMap> maps, CheckedMemory& memory);

  void begin_block(int signals);
  void barrier();
  void end_block() const;

  void expect(int64_t signal, int64_t bytes);
  void copy(size_t array, int64_t index, int64_t signal, int64_t map, const Coordinates& first);
  void wait(int64_t signal, int64_t turn);

 private:
  struct Signal {
    int64_t expected = 0;  // Bytes.
    int64_t waits = 0;
    bool is_watched = false;  // Some thread may still be in the last wait.
    std::vector<std::pair<size_t, int64_t>> elements;
  };

  Signal& at(int64_t signal);
  Bits load(const ir::TensorMap& map, const Coordinates& place);

  std::vector<ir::TensorMap> maps_;
  CheckedMemory& memory_;
  std::vector<Signal> signals_;
};

}  // namespace lazyfuse::testing

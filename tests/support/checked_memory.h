// The arrays of one simulated launch. Blocks run one after another and their threads in lock
// step, so no race ever shows as a wrong value: each access is checked against the last ones.
#pragma once

#include <deque>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "ir/kernel/kernel.h"
#include "tests/support/scalar.h"

namespace lazyfuse::testing {

// A kernel did something whose outcome a GPU does not define.
struct KernelFault : std::runtime_error {
  using runtime_error::runtime_error;
};

inline void require(bool holds, const char* fault) {
  if (!holds) throw KernelFault(fault);
}

class CheckedMemory {
 public:
  // Appends an array. Unless it is `defined`, each element must be written before it is read.
  void add(const ir::Array& array, std::string bytes, bool defined);

  // From now on, what is stored to the output replaces the input's element too.
  void overlay(size_t output, size_t input) { arrays_[output].lies_over = input; }

  const std::string& bytes(size_t array) const { return arrays_[array].bytes; }
  void require_written(size_t array) const;

  void begin_block(int threads);
  void barrier();
  void fence(int thread);

  // For a load by tensor cores, which only a barrier orders after any thread's store.
  static constexpr int kSeveral = -1;

  Bits load(size_t array, int64_t index, int thread);
  void store(size_t array, int64_t index, int thread, Bits value);
  // An element that the thread has stored is undefined until it waits for its copies.
  void withhold(size_t array, int64_t index, int thread);
  void wait_copies(int thread, size_t unfinished);
  // The same for one that TMA stores, which is then there for all threads without a barrier.
  void start_arrival(size_t array, int64_t index, Bits value);
  void end_arrival(size_t array, int64_t index);
  Bits await(size_t array, int64_t index);
  Bits atomic(ir::Op combine, size_t array, int64_t index, int thread, Bits value);

 private:
  // When something happened. An epoch lasts from one barrier to the next, and no two blocks share
  // one. Epoch 0 is before the launch.
  struct Moment {
    int64_t epoch = 0;
    int thread = 0;
  };

  // A write reaches another block through a fence and then an atomic in its own block, and an
  // atomic and then a fence in the other.
  enum class Sent : uint8_t { no, fenced, signalled };
  enum class Received : uint8_t { no, signalled, fenced };

  struct Cell {
    Moment write;
    Moment read;
    bool defined = false;
    bool is_withheld = false;
    bool atomic = false;  // Whether the last write was.
    Sent sent = Sent::no;
  };

  struct Array {
    ir::Array declared;
    std::string bytes;
    int64_t size = 0;
    std::vector<Cell> cells;  // None for an input.
    std::optional<size_t> lies_over{};
  };

  struct Unsent {
    Cell* cell;
    Moment since;  // The write, or the fence after it.
  };

  Array& at(size_t array, int64_t index);
  void take_over(size_t array);
  bool precedes(Moment moment, int thread) const;
  void require_after_write(const Cell& cell, int thread) const;
  void advance(Sent from, Sent to, int thread);

  std::vector<Array> arrays_;
  int64_t epoch_ = 0;
  int64_t first_epoch_ = 0;  // Of the running block.
  std::vector<Unsent> unsent_;
  std::vector<Received> received_;                        // These two are by thread.
  std::vector<std::deque<std::vector<Cell*>>> withheld_;  // In batches, the open one last.
  size_t taken_over_ = 0;  // The shared arrays before this one are gone.
};

}  // namespace lazyfuse::testing

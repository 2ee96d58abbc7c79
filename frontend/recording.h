// A user's function while it is being recorded. Besides tensors it may use numbers that the host
// keeps, and that differ from call to call: a generator's place, and an optimiser's rates.
#pragma once

#include <absl/container/inlined_vector.h>

#include <functional>
#include <mutex>
#include <optional>
#include <vector>

#include "frontend/call.h"
#include "lazyfuse/random.h"

namespace lazyfuse::frontend {

// What this thread records, from its construction until `end`, is the function.
class Recording {
 public:
  // The draws of one call from a generator outside.
  struct Stream {
    Generator* generator;
    Expr key;
    Expr offset;
    uint64_t counters = 0;
  };

  // An argument of a compiled function, which is recorded on a copy.
  struct Optimizer {
    int position;
    const void* original;
    const void* copy;
  };

  using Doubles = absl::InlinedVector<double, 8>;
  struct Numbers {
    int optimizer;
    std::function<Doubles(const void* optimizer)> compute;
    ir::expr::Exprs nodes;
  };

  Recording(const char* transform, Here where, ir::expr::Scope::Keeps keeps);
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording() { leave(); }

  // The one whose function this thread is calling, or null.
  static Recording* current();
  static std::optional<Optimizer> argument_for(const void* optimizer);

  Expr parameter(DType dtype, const Shape& shape, Device device);

  // Adds a key and an offset for each stream to the parameters, and then the numbers.
  void end(ir::expr::Exprs results);

  // The arguments, with the streams' after them: the generators advance by one call.
  ir::expr::Exprs with_draws(ir::expr::Exprs arguments) const;

  const ir::expr::Scope& scope() const { return *function.scope; }

  ir::expr::Function function;
  std::vector<Stream> streams;
  std::vector<Optimizer> optimizers;
  std::vector<Numbers> numbers;
  bool sets_options = false;  // A step had other options than the optimiser came with.

 private:
  void leave();

  Recording* outer_;
  std::optional<ir::expr::Scope::Entered> inside_;
};

// Throws ArgumentError if a function is being recorded, and the object is not its own.
void require_local(const detail::Birth& birth, const char* use, const char* remedy = "");

// ---- Generators

std::mutex& generators_mutex();  // Guards the state of every generator.

// A run of Philox's counters.
struct Counters {
  Expr offset() const;

  Expr key;
  Expr start;  // Nothing for 0.
  uint64_t skipped = 0;
};
Counters take_counters(Generator& generator, uint64_t count, Device device);

}  // namespace lazyfuse::frontend

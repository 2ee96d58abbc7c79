// Writes kernel IR with ordinary C++ expressions, and collects the arguments of its launch.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>

#include <optional>
#include <span>
#include <vector>

#include "ir/kernel/kernel.h"

namespace lazyfuse::codegen {

class Builder;

// A register. In an expression, a scalar spreads over the lanes of a vector.
struct Val {
  Builder* builder = nullptr;
  ir::Reg reg = -1;
  ir::Type type{};

  int lanes() const { return type.lanes; }
};

// The right side of an operator. A plain integer becomes a constant of the left side's dtype, so
// it must never be a size: see Builder::size.
struct ValOrInt {
  ValOrInt(Val value) : val(value) {}
  ValOrInt(int value) : number(value) {}

  Val val{};
  int number = 0;
};

Val apply(ir::Op op, Val a, ValOrInt b);
inline Val operator+(Val a, ValOrInt b) { return apply(ir::Op::add, a, b); }
inline Val operator-(Val a, ValOrInt b) { return apply(ir::Op::sub, a, b); }
inline Val operator*(Val a, ValOrInt b) { return apply(ir::Op::mul, a, b); }
inline Val operator&(Val a, ValOrInt b) { return apply(ir::Op::bit_and, a, b); }
inline Val operator|(Val a, ValOrInt b) { return apply(ir::Op::bit_or, a, b); }
inline Val operator^(Val a, ValOrInt b) { return apply(ir::Op::bit_xor, a, b); }
inline Val operator<<(Val a, ValOrInt b) { return apply(ir::Op::shift_left, a, b); }
inline Val operator>>(Val a, ValOrInt b) { return apply(ir::Op::shift_right, a, b); }
inline Val operator<(Val a, ValOrInt b) { return apply(ir::Op::less, a, b); }
inline Val operator<=(Val a, ValOrInt b) { return apply(ir::Op::less_equal, a, b); }
inline Val equal(Val a, ValOrInt b) { return apply(ir::Op::equal, a, b); }
inline Val min(Val a, ValOrInt b) { return apply(ir::Op::min, a, b); }
inline Val max(Val a, ValOrInt b) { return apply(ir::Op::max, a, b); }
Val operator!(Val a);
Val select(Val condition, Val a, ValOrInt b);
Val cast(Val value, DType dtype);
Val bitcast(Val value, DType dtype);
Val splat(Val value, int lanes);  // Leaves a vector as it is.
Val extract(Val vector, int first, int lanes = 1);
Val interleave(Val a, Val b);
Val regroup(Val value, DType dtype);
Val count_ones(Val bits);
// The remainder of a number that is not negative by a size. The quotient takes the number's place.
Val split_off(Val& number, int64_t extent);

class Builder {
 public:
  Builder(int threads, DType index_dtype);

  int threads() const { return launch_.kernel.threads; }
  DType index_dtype() const { return index_dtype_; }

  // ---- Numbers. All but the first four are of the index dtype.
  Val constant(DType dtype, ir::Bits bits);
  Val neutral(ir::Op combine, DType dtype);
  Val parameter(DType dtype, ir::Argument argument);
  Val compute(ir::Op op, DType dtype, std::vector<Val> operands);
  Val number(int value);
  Val size(int64_t value);  // A new parameter, so that the kernel serves other sizes too.
  Val divide(Val value, int64_t divisor);  // Of a value that is not negative, by a size.
  Val shift_for(int64_t power_of_two);     // The logarithm of a size, to shift by.
  Val thread();
  Val block();
  void renumber_blocks(Val own) { block_ = own; }  // Gives block() from here on.
  // Where this block's share of some tasks starts and ends, if each block takes so many.
  std::pair<Val, Val> share_of(int64_t tasks, int64_t per_block);
  Val lane_index(int lanes);
  Val pack(const std::vector<Val>& scalars);

  // ---- Memory. Each array is named by a number.
  int global_array(ir::Space space, DType dtype, ir::Argument argument);
  int shared_array(DType dtype, int64_t size, bool takes_over = false);
  Val load(int array, Val index, int lanes = 1, bool aligned = false);
  void store(int array, Val index, Val value, bool aligned = false);
  bool is_copy(Val value) const;  // Whether it is a load of an input, or in some cases zeros.
  void async_copy(int array, Val index, Val copy);  // At a multiple of its lanes.
  void wait_copies(int unfinished = 0);
  // These two give the number of the map, and that of the first signal.
  int tensor_map(ir::Argument buffer, const ir::TensorMap& map);
  int signals(int count);
  Val await(int array, Val index);
  Val atomic(ir::Op combine, int array, Val index, Val value);
  Val atomic_add(int array, Val index, Val value) {
    return atomic(ir::Op::add, array, index, value);
  }

  Val variable(Val first_value);
  Val read(Val variable);
  void assign(Val variable, Val value);

  // ---- Control
  void loop(Val begin, Val end, ValOrInt step, absl::FunctionRef<void(Val)> body);
  // Takes `unroll` steps at once while that many are left, and then the rest one by one.
  void unrolled_loop(Val begin, Val end, Val step, int unroll,
                     absl::FunctionRef<void(std::span<const Val>)> body);
  void when(std::optional<Val> condition, absl::FunctionRef<void()> body);  // Always, without one.
  void barrier();  // Nothing, in a block of one thread.
  void fence();
  Val shuffle(Val value, Val in_warp);
  Val ballot(Val condition);
  void wait_mma(int unfinished = 0);

  bool is_visible(Val value) const { return region_is_open_[region_of_[value.reg]]; }
  Val emit(ir::Instruction instruction);  // Reuses an equal one, if that is pure and visible.

  ir::Launch finish(std::string name, int64_t blocks) &&;

 private:
  void region(absl::FunctionRef<void()> body);
  std::optional<ir::Reg> load_behind(ir::Reg reg, std::vector<ir::Reg>& conditions) const;

  ir::Launch launch_;
  DType index_dtype_;
  std::optional<Val> block_;
  std::vector<ir::Argument> array_arguments_;  // Unused for shared arrays.
  std::vector<ir::Argument> parameter_arguments_;
  std::vector<ir::Argument> map_arguments_;
  absl::flat_hash_map<std::vector<uint64_t>, Val> pure_;
  std::vector<int> region_of_;  // For each instruction.
  std::vector<bool> region_is_open_{true};
  int region_ = 0;
};

// Remembers values for as long as their registers are visible.
template <class Key>
class Memo {
 public:
  bool has(const Key& key) const {
    const auto entry = values_.find(key);
    return entry != values_.end() && entry->second.builder->is_visible(entry->second);
  }
  Val get(const Key& key, absl::FunctionRef<Val()> make) {
    if (has(key)) return values_.at(key);
    const Val value = make();
    set(key, value);
    return value;
  }
  void set(const Key& key, Val value) { values_.insert_or_assign(key, value); }

 private:
  absl::flat_hash_map<Key, Val> values_;
};

}  // namespace lazyfuse::codegen

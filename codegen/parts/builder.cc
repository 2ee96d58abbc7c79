#include "codegen/parts/builder.h"

#include <algorithm>
#include <bit>

#include "codegen/parts/prune.h"

namespace lazyfuse::codegen {

using ir::Code;
using ir::Op;

namespace {

Val like(Val model, ValOrInt value) {
  if (value.val.builder != nullptr) return value.val;
  return model.builder->constant(model.type.dtype,
                                 ir::from_integer(value.number, model.type.dtype));
}

}  // namespace

Val apply(Op op, Val a, ValOrInt b) {
  return a.builder->compute(op, ir::is_comparison(op) ? bool_ : a.type.dtype, {a, like(a, b)});
}

Val operator!(Val a) { return a.builder->compute(Op::bit_not, a.type.dtype, {a}); }

Val select(Val condition, Val a, ValOrInt b) {
  return a.builder->compute(Op::select, a.type.dtype, {condition, a, like(a, b)});
}

Val cast(Val value, DType dtype) {
  return value.type.dtype == dtype ? value : value.builder->compute(Op::cast, dtype, {value});
}

Val bitcast(Val value, DType dtype) {
  return value.type.dtype == dtype ? value : value.builder->compute(Op::bitcast, dtype, {value});
}

Val splat(Val value, int lanes) {
  if (value.lanes() >= lanes) return value;
  return value.builder->emit({Code::splat, {value.type.dtype, lanes}, {value.reg}});
}

Val extract(Val vector, int first, int lanes) {
  if (vector.lanes() == lanes) return vector;
  return vector.builder->emit(
      {Code::extract, {vector.type.dtype, lanes}, {vector.reg}, static_cast<uint64_t>(first)});
}

Val interleave(Val a, Val b) {
  return a.builder->emit({Code::interleave, {a.type.dtype, 2 * a.lanes()}, {a.reg, b.reg}});
}

Val regroup(Val value, DType dtype) {
  if (value.type.dtype == dtype) return value;
  const int64_t lanes = value.lanes() * element_size(value.type.dtype) / element_size(dtype);
  return value.builder->emit({Code::regroup, {dtype, static_cast<int>(lanes)}, {value.reg}});
}

Val count_ones(Val bits) { return bits.builder->emit({Code::count_ones, {int32}, {bits.reg}}); }

Val split_off(Val& number, int64_t extent) {
  const Val whole = std::exchange(number, number.builder->divide(number, extent));
  return whole - number * number.builder->size(extent);
}

Builder::Builder(int threads, DType index_dtype) : index_dtype_(index_dtype) {
  launch_.kernel.threads = threads;
}

Val Builder::emit(ir::Instruction instruction) {
  std::vector<ir::Instruction>& body = launch_.kernel.body;
  const Val result{this, static_cast<ir::Reg>(body.size()), instruction.type};
  if (ir::info(instruction.code).kind == ir::CodeInfo::Kind::pure) {
    std::vector<uint64_t> key{static_cast<uint64_t>(instruction.code),
                              static_cast<uint64_t>(instruction.op),
                              static_cast<uint64_t>(result.type.dtype),
                              static_cast<uint64_t>(result.lanes()), instruction.immediate};
    key.insert(key.end(), instruction.operands.begin(), instruction.operands.end());
    const auto [entry, is_new] = pure_.try_emplace(std::move(key), result);
    if (!is_new && is_visible(entry->second)) return entry->second;
    entry->second = result;
  }
  body.push_back(std::move(instruction));
  region_of_.push_back(region_);
  return result;
}

Val Builder::constant(DType dtype, ir::Bits bits) {
  return emit({Code::constant, {dtype}, {}, bits});
}

Val Builder::neutral(ir::Op combine, DType dtype) {
  return constant(dtype, ir::neutral_element(combine, dtype));
}

Val Builder::parameter(DType dtype, ir::Argument argument) {
  launch_.kernel.parameters.push_back(dtype);
  parameter_arguments_.push_back(argument);
  return emit({Code::parameter, {dtype}, {}, parameter_arguments_.size() - 1});
}

Val Builder::compute(Op op, DType dtype, std::vector<Val> operands) {
  const int lanes = std::ranges::max(operands, {}, &Val::lanes).lanes();
  ir::Instruction instruction{.code = Code::compute, .type = {dtype, lanes}, .op = op};
  for (const Val operand : operands) instruction.operands.push_back(splat(operand, lanes).reg);
  return emit(std::move(instruction));
}

Val Builder::number(int value) {
  return constant(index_dtype_, ir::from_integer(value, index_dtype_));
}

Val Builder::size(int64_t value) {
  return parameter(index_dtype_, {.value = ir::from_integer(value, index_dtype_)});
}

// For a w-bit index, with s = ceil(log2 d) and m = ceil(2^(w - 1 + s) / d), which fits in w bits,
// n / d is the upper half of 2n * m, shifted right by s.
Val Builder::divide(Val value, int64_t divisor) {
  const DType word = ir::unsigned_like(index_dtype_);
  const int width = ir::bit_width(word);
  const auto d = static_cast<uint64_t>(divisor);
  const auto shift = static_cast<uint64_t>(std::bit_width(d - 1));
  const auto multiplier =
      static_cast<uint64_t>(((__uint128_t{1} << (width - 1 + shift)) + d - 1) / d);

  const Val high =
      apply(Op::mul_high, bitcast(value, word) << 1, parameter(word, {.value = multiplier}));
  // The mask shows LLVM that the count is in range.
  return bitcast(high >> (parameter(word, {.value = shift}) & (width - 1)), index_dtype_);
}

Val Builder::shift_for(int64_t power_of_two) {
  return size(std::countr_zero<uint64_t>(power_of_two)) & 31;
}

Val Builder::thread() {
  return threads() == 1 ? number(0) : cast(emit({Code::thread_index, {int32}}), index_dtype_);
}

Val Builder::block() {
  return block_ ? *block_ : cast(emit({Code::block_index, {int32}}), index_dtype_);
}

std::pair<Val, Val> Builder::share_of(int64_t tasks, int64_t per_block) {
  const Val share = size(per_block);
  const Val start = block() * share;
  const Val all = size(tasks);
  return {start, min(start + share, all)};
}

Val Builder::lane_index(int lanes) {
  return lanes == 1 ? number(0) : emit({Code::lane_index, {index_dtype_, lanes}});
}

Val Builder::pack(const std::vector<Val>& scalars) {
  if (scalars.size() == 1) return scalars[0];
  ir::Instruction instruction{Code::pack,
                              {scalars[0].type.dtype, static_cast<int>(scalars.size())}};
  for (const Val scalar : scalars) instruction.operands.push_back(scalar.reg);
  return emit(std::move(instruction));
}

int Builder::global_array(ir::Space space, DType dtype, ir::Argument argument) {
  launch_.kernel.arrays.push_back({space, dtype});
  array_arguments_.push_back(argument);
  return static_cast<int>(array_arguments_.size()) - 1;
}

int Builder::shared_array(DType dtype, int64_t size, bool takes_over) {
  const int array = global_array(ir::Space::shared, dtype, {});
  launch_.kernel.arrays[array].size = size;
  launch_.kernel.arrays[array].takes_over = takes_over;
  return array;
}

Val Builder::load(int array, Val index, int lanes, bool aligned) {
  return emit({.code = Code::load,
               .type = {launch_.kernel.arrays[array].dtype, std::max(lanes, index.lanes())},
               .operands = {index.reg},
               .immediate = static_cast<uint64_t>(array),
               .aligned = aligned && lanes > 1});
}

void Builder::store(int array, Val index, Val value, bool aligned) {
  emit({.code = Code::store,
        .operands = {index.reg, splat(value, index.lanes()).reg},
        .immediate = static_cast<uint64_t>(array),
        .aligned = aligned && value.lanes() > 1});
}

// Follows choices between a value and zeros, and notes their scalar conditions.
std::optional<ir::Reg> Builder::load_behind(ir::Reg reg, std::vector<ir::Reg>& conditions) const {
  const std::vector<ir::Instruction>& body = launch_.kernel.body;
  const auto scalar_of = [&](ir::Reg vector) {
    return body[vector].code == Code::splat ? body[vector].operands[0] : vector;
  };
  for (; body[reg].op == Op::select; reg = body[reg].operands[1]) {
    const ir::Instruction& otherwise = body[scalar_of(body[reg].operands[2])];
    conditions.push_back(scalar_of(body[reg].operands[0]));
    if (otherwise.code != Code::constant || otherwise.immediate != 0) return std::nullopt;
    if (body[conditions.back()].type.lanes > 1) return std::nullopt;
  }
  const bool reads_input = body[reg].code == Code::load &&
                           launch_.kernel.arrays[body[reg].immediate].space == ir::Space::input;
  return reads_input ? std::optional(reg) : std::nullopt;
}

bool Builder::is_copy(Val value) const {
  std::vector<ir::Reg> conditions;
  const std::optional<ir::Reg> load = load_behind(value.reg, conditions);
  return load && (value.lanes() == 1 || launch_.kernel.body[*load].aligned);
}

// The copy gets a load of its own. The first one is pruned, unless something else needs it.
void Builder::async_copy(int array, Val index, Val copy) {
  std::vector<ir::Reg> conditions;
  const ir::Reg load = load_behind(copy.reg, conditions).value();
  Val is_wanted = constant(bool_, 1);
  for (const ir::Reg condition : conditions) is_wanted = is_wanted & Val{this, condition, {bool_}};
  const Val source = emit(launch_.kernel.body[load]);
  emit({.code = Code::async_copy,
        .operands = {index.reg, source.reg, is_wanted.reg},
        .immediate = static_cast<uint64_t>(array),
        .aligned = copy.lanes() > 1});
}

void Builder::wait_copies(int unfinished) {
  emit({.code = Code::wait_copies, .immediate = static_cast<uint64_t>(unfinished)});
}

int Builder::tensor_map(ir::Argument buffer, const ir::TensorMap& map) {
  const auto words = std::bit_cast<std::array<uint64_t, ir::kTensorMapWords>>(map);
  map_arguments_.push_back(buffer);
  for (const uint64_t word : std::span(words).subspan(1)) map_arguments_.push_back({.value = word});
  return launch_.kernel.tensor_maps++;
}

int Builder::signals(int count) {
  return std::exchange(launch_.kernel.signals, launch_.kernel.signals + count);
}

Val Builder::await(int array, Val index) {
  const ir::Type type{launch_.kernel.arrays[array].dtype};
  return emit({Code::await, type, {index.reg}, static_cast<uint64_t>(array)});
}

Val Builder::atomic(Op combine, int array, Val index, Val value) {
  return emit(
      {Code::atomic, value.type, {index.reg, value.reg}, static_cast<uint64_t>(array), combine});
}

Val Builder::variable(Val first_value) {
  return emit({Code::variable, first_value.type, {first_value.reg}});
}

Val Builder::read(Val variable) { return emit({Code::read, variable.type, {variable.reg}}); }

void Builder::assign(Val variable, Val value) {
  emit({Code::assign, {}, {variable.reg, splat(value, variable.lanes()).reg}});
}

void Builder::region(absl::FunctionRef<void()> body) {
  const int outer = std::exchange(region_, static_cast<int>(region_is_open_.size()));
  region_is_open_.push_back(true);
  region_of_.back() = region_;  // A loop's counter belongs to its body.
  body();
  emit({Code::end});
  region_is_open_[region_] = false;
  region_ = outer;
}

void Builder::loop(Val begin, Val end, ValOrInt step, absl::FunctionRef<void(Val)> body) {
  const Val counter = emit({Code::loop, begin.type, {begin.reg, end.reg, like(begin, step).reg}});
  region([&] { body(counter); });
}

void Builder::unrolled_loop(Val begin, Val end, Val step, int unroll,
                            absl::FunctionRef<void(std::span<const Val>)> body) {
  const Val rest = variable(begin);
  if (unroll > 1) {
    loop(begin, end - step * (unroll - 1), step * unroll, [&](Val first) {
      std::vector<Val> counters{first};
      for (int k = 1; k < unroll; ++k) counters.push_back(counters.back() + step);
      body(counters);
      assign(rest, first + step * unroll);
    });
  }
  loop(read(rest), end, step, [&](Val counter) { body({&counter, 1}); });
}

void Builder::when(std::optional<Val> condition, absl::FunctionRef<void()> body) {
  if (!condition) return body();
  emit({Code::when, {}, {condition->reg}});
  region(body);
}

void Builder::barrier() {
  if (threads() > 1) emit({Code::barrier});
}

void Builder::fence() { emit({Code::fence}); }

Val Builder::shuffle(Val value, Val in_warp) {
  return emit({Code::shuffle, value.type, {value.reg, cast(in_warp, int32).reg}});
}

Val Builder::ballot(Val condition) { return emit({Code::ballot, {uint32}, {condition.reg}}); }

void Builder::wait_mma(int unfinished) {
  emit({.code = Code::wait_mma, .immediate = static_cast<uint64_t>(unfinished)});
}

ir::Launch Builder::finish(std::string name, int64_t blocks) && {
  launch_.kernel.name = std::move(name);
  launch_.blocks = blocks;
  const Survivors kept = prune(launch_.kernel);
  for (size_t array = 0; array < kept.arrays.size(); ++array) {
    if (launch_.kernel.arrays[array].space == ir::Space::shared) continue;
    launch_.arguments.push_back(array_arguments_[kept.arrays[array]]);
  }
  for (const size_t old : kept.parameters) launch_.arguments.push_back(parameter_arguments_[old]);
  launch_.arguments.insert(launch_.arguments.end(), map_arguments_.begin(), map_arguments_.end());
  return std::move(launch_);
}

}  // namespace lazyfuse::codegen

#include "tests/support/oracle.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <optional>

#include "ir/check.h"
#include "tests/support/order_oracle.h"

namespace lazyfuse::testing {
namespace {

using ir::Op;
using Elements = std::vector<Range>;
using Position = std::vector<int64_t>;

// Calls `visit` with each position of the shape, in row-major order.
void for_each_position(const Shape& shape, const auto& visit) {
  Position position(shape.size());
  for (int64_t left = ir::numel(shape); left > 0; --left) {
    visit(position);
    for (int dim = ir::rank(shape) - 1; dim >= 0 && ++position[dim] == shape[dim]; --dim) {
      position[dim] = 0;
    }
  }
}

// The cell that a padded dim copies at `place`, counted from the first cell of the unpadded one.
std::optional<int64_t> bordered(ir::Border border, int64_t place, int64_t extent) {
  if (place >= 0 && place < extent) return place;
  switch (border) {
    case ir::Border::replicate: return place < 0 ? 0 : extent - 1;
    case ir::Border::reflect: return place < 0 ? -place : 2 * (extent - 1) - place;
    case ir::Border::circular: return (place % extent + extent) % extent;
    default: return std::nullopt;
  }
}

// The element of `source` that goes with `position`: the one that a movement copies there, or
// that a fold or reduction adds it to. A constant pad's fill has none.
std::optional<int64_t> counterpart(const ir::Value& value, const Shape& source,
                                   const Position& position) {
  int64_t index = 0;
  for (int dim = 0; dim < ir::rank(source); ++dim) {
    std::optional<int64_t> place = position[dim];
    switch (value.op) {
      case Op::permute: {
        const auto& order = value.as<ir::Permutation>().order;
        place = position[std::ranges::find(order, dim) - order.begin()];
        break;
      }
      case Op::expand:
      case Op::reduce:
        if (source[dim] == 1) place = 0;
        break;
      case Op::slice: {
        const auto& [starts, steps] = value.as<ir::Slicing>();
        place = starts[dim] + steps[dim] * position[dim];
        break;
      }
      case Op::pad:
      case Op::fold_pad: {
        const auto& padding = value.as<ir::Padding>();
        place = bordered(padding.border, position[dim] - padding.before[dim], source[dim]);
        break;
      }
      case Op::unfold:
      case Op::fold_windows: {
        const auto& windows = value.as<ir::Windows>();
        if (dim == windows.dim) place = position[dim] * windows.step + position.back();
        break;
      }
      default: ir::fail("this op maps no positions");
    }
    if (!place) return std::nullopt;
    ir::check(*place >= 0 && *place < source[dim], "an op reaches outside its operand");
    index = index * source[dim] + *place;
  }
  return index;
}

class Oracle {
 public:
  Oracle(const ir::Graph& graph, const Feed& feed, Math math)
      : graph_(graph), feed_(feed), math_(math) {}

  std::vector<Expected> run() {
    std::vector<int> uses(graph_.size());
    for (const ir::Id output : graph_.outputs) ++uses[output];
    for (const ir::Value& value : graph_.values) {
      for (const ir::Id operand : value.operands) ++uses[operand];
    }
    for (const ir::Value& value : graph_.values) {
      values_.push_back(compute(value));
      for (const ir::Id operand : value.operands) {
        if (--uses[operand] == 0) values_[operand] = Elements();
      }
    }
    std::vector<Expected> outputs;
    outputs.reserve(graph_.outputs.size());
    for (const ir::Id id : graph_.outputs) outputs.push_back({graph_[id].dtype, values_[id]});
    return outputs;
  }

 private:
  const Elements& operand(const ir::Value& value, size_t position) const {
    return values_[value.operands[position]];
  }

  Elements compute(const ir::Value& value) const {
    if (value.numel() == 0) return {};
    if (value.op == Op::reshape) return operand(value, 0);
    if (value.op == Op::concat) return concatenate(value);
    if (value.op == Op::assign_slice) return assign_slice(value);
    if (value.op == Op::check_index) return check_index(value);
    if (value.op == Op::scatter) return scatter_by_positions(value);
    if (ir::is_movement(value.op)) return gather(value);
    if (value.op == Op::scan) return expected_scan(value, operand(value, 0));
    if (value.op == Op::argsort) {
      return expected_argsort(value, graph_[value.operands[0]].shape, operand(value, 0));
    }
    if (value.op == Op::gather) return look_up(value);
    if (value.op == Op::matmul) return multiply(value);
    if (ir::is_fold(value.op) || value.op == Op::reduce) return scatter(value);

    Elements result(value.numel());
    for (int64_t i = 0; i < std::ssize(result); ++i) {
      result[i] =
          ir::is_elementwise(value.op) ? elementwise(value, i) : Range::exactly(source(value, i));
    }
    return result;
  }

  Bits source(const ir::Value& value, int64_t index) const {
    switch (value.op) {
      case Op::input:
        return element(feed_.inputs[value.as<ir::Numbered>().number], value.dtype, index);
      case Op::scalar: return feed_.scalars[value.as<ir::Numbered>().number];
      case Op::literal: return value.as<ir::Literal>().bits;
      case Op::iota: return index;
      case Op::random_bits: {
        const auto low = [](Bits bits) { return static_cast<uint32_t>(bits); };
        const Bits key = operand(value, 0)[0].low;
        const int64_t draw = value.numel() / std::ssize(operand(value, 1));
        const Bits counter = operand(value, 1)[index / draw].low + index % draw / 4;
        return philox({low(counter), low(counter >> 32), 0, 0},
                      {low(key), low(key >> 32)})[index % draw % 4];
      }
      default: ir::fail("this op is no source");
    }
  }

  Range elementwise(const ir::Value& value, int64_t index) const {
    std::array<Range, 3> operands;
    for (size_t i = 0; i < value.operands.size(); ++i) {
      const Elements& elements = operand(value, i);
      operands[i] = elements[elements.size() == 1 ? 0 : index];
    }
    return apply_op({value.op, graph_[value.operands.back()].dtype, value.dtype}, operands, math_);
  }

  Elements gather(const ir::Value& value) const {
    Elements result;
    for_each_position(value.shape, [&](const Position& position) {
      const std::optional<int64_t> index =
          counterpart(value, graph_[value.operands[0]].shape, position);
      result.push_back(index ? operand(value, 0)[*index] : operand(value, 1)[0]);
    });
    return result;
  }

  Elements assign_slice(const ir::Value& value) const {
    ir::Value slice = value;
    slice.op = Op::slice;
    Elements result = operand(value, 0);
    auto fresh = operand(value, 1).begin();
    for_each_position(graph_[value.operands[1]].shape, [&](const Position& position) {
      result[counterpart(slice, value.shape, position).value_or(-1)] = *fresh++;
    });
    return result;
  }

  Elements check_index(const ir::Value& value) const {
    const DType dtype = graph_[value.operands[0]].dtype;
    const int64_t extent = value.as<ir::Bounds>().extent;
    const int64_t lowest =
        value.as<ir::Bounds>().negatives_wrap && ir::is_signed(dtype) ? -extent : 0;
    Elements result;
    for (const Range& given : operand(value, 0)) {
      const int64_t index = ir::to_integer(given.low, dtype);
      const int64_t position = index < lowest || index >= extent ? -1 : (index + extent) % extent;
      result.push_back(given.is_exact() ? Range::exactly(ir::from_integer(position, value.dtype))
                                        : anything(value.dtype));
    }
    return result;
  }

  Elements scatter_by_positions(const ir::Value& value) const {
    std::vector<Elements> terms;
    for (const Range& first : operand(value, 0)) terms.push_back({first});
    size_t next = 0;
    bool is_certain = true;
    for_each_position(graph_[value.operands[1]].shape, [&](const Position& place) {
      const Range& chosen = operand(value, 1)[next];
      const Range& term = operand(value, 2)[next++];
      is_certain = is_certain && chosen.is_exact();
      const int64_t position = ir::to_integer(chosen.low, graph_[value.operands[1]].dtype);
      if (position < 0 || !is_certain) return;
      terms[(place[0] * value.shape[1] + position) * value.shape[2] + place[2]].push_back(term);
    });
    if (!is_certain) return Elements(terms.size(), anything(value.dtype));
    Elements result;
    for (const Elements& some : terms) {
      const bool assigns = value.combine() == Op::identity;
      ir::check(!assigns || some.size() <= 2, "an element is assigned twice");
      result.push_back(assigns || some.size() == 1
                           ? some.back()
                           : accumulate(value.combine(), value.dtype, some));
    }
    return result;
  }

  Elements look_up(const ir::Value& value) const {
    const Shape& from = graph_[value.operands[0]].shape;
    Elements result;
    for_each_position(value.shape, [&](Position position) {
      const Range& chosen = operand(value, 1)[result.size()];
      if (!chosen.is_exact()) return result.push_back(anything(value.dtype));
      position[value.as<ir::Along>().dim] =
          ir::to_integer(chosen.low, graph_[value.operands[1]].dtype);
      if (position[value.as<ir::Along>().dim] < 0) return result.push_back(Range::exactly(0));
      int64_t index = 0;
      for (int dim = 0; dim < ir::rank(from); ++dim) index = index * from[dim] + position[dim];
      result.push_back(operand(value, 0).at(index));
    });
    return result;
  }

  // Folds and reductions: each element of the operand joins one element of the result.
  Elements scatter(const ir::Value& value) const {
    std::vector<Elements> terms(value.numel());
    auto term = operand(value, 0).begin();
    for_each_position(graph_[value.operands[0]].shape, [&](const Position& position) {
      if (const auto index = counterpart(value, value.shape, position)) {
        terms[*index].push_back(*term);
      }
      ++term;
    });
    const Op combine = value.op == Op::reduce ? value.combine() : Op::add;
    Elements result;
    for (const Elements& some : terms) result.push_back(accumulate(combine, value.dtype, some));
    return result;
  }

  Elements multiply(const ir::Value& value) const {
    const int64_t rows = value.shape[1];
    const int64_t columns = value.shape[2];
    const int64_t inner = graph_[value.operands[0]].shape[2];
    Elements result;
    Elements terms(inner);
    for_each_position(value.shape, [&](const Position& at) {
      for (int64_t k = 0; k < inner; ++k) {
        terms[k] = product_term(value.dtype, operand(value, 0)[(at[0] * rows + at[1]) * inner + k],
                                operand(value, 1)[(at[0] * inner + k) * columns + at[2]]);
      }
      result.push_back(accumulate(Op::add, value.dtype, terms));
    });
    return result;
  }

  Elements concatenate(const ir::Value& value) const {
    int64_t outer = 1;
    for (int dim = 0; dim < value.as<ir::Along>().dim; ++dim) outer *= value.shape[dim];
    Elements result;
    for (int64_t run = 0; run < outer; ++run) {
      for (const ir::Id id : value.operands) {
        const int64_t length = graph_[id].numel() / outer;
        const auto first = values_[id].begin() + run * length;
        result.insert(result.end(), first, first + length);
      }
    }
    return result;
  }

  const ir::Graph& graph_;
  const Feed& feed_;
  Math math_;
  std::vector<Elements> values_;
};

}  // namespace

std::vector<Expected> run_oracle(const ir::Graph& graph, const Feed& feed, Math math) {
  return Oracle(graph, feed, math).run();
}

std::string find_mismatch(const Expected& expected, std::string_view bytes) {
  constexpr int kShown = 4;
  const auto& [dtype, elements] = expected;
  const int64_t count = std::ssize(elements);
  if (std::ssize(bytes) != count * element_size(dtype)) {
    return absl::StrCat(bytes.size(), " bytes cannot hold ", count, " of ", ir::name(dtype));
  }

  std::string examples;
  int64_t wrong = 0;
  for (int64_t i = 0; i < count; ++i) {
    const Bits actual = element(bytes, dtype, i);
    if (allows(elements[i], actual, dtype) || ++wrong > kShown) continue;
    absl::StrAppend(&examples, "\n  [", i, "] is ", ir::to_string(actual, dtype), ", not ",
                    to_string(elements[i], dtype));
  }
  if (wrong > 0) return absl::StrCat(wrong, " of ", count, " elements are wrong:", examples);

  return 2 * std::ranges::count(elements, anything(dtype)) > count ? kInconclusive : "";
}

std::array<uint32_t, 4> philox(std::array<uint32_t, 4> counter, std::array<uint32_t, 2> key) {
  for (int round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xD2511F53} * counter[0];
    const uint64_t second = uint64_t{0xCD9E8D57} * counter[2];
    counter = {
        static_cast<uint32_t>(second >> 32) ^ counter[1] ^ key[0], static_cast<uint32_t>(second),
        static_cast<uint32_t>(first >> 32) ^ counter[3] ^ key[1], static_cast<uint32_t>(first)};
    key[0] += 0x9E3779B9;
    key[1] += 0xBB67AE85;
  }
  return counter;
}

}  // namespace lazyfuse::testing

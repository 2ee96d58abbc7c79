// The attributes of each primitive, by their names in a file. When a struct of graph/attributes.h
// changes, its case here changes with it, so that files keep their meaning.
#include "ir/lf/primitives.h"

#include <algorithm>
#include <array>

#include "ir/graph/infer_type.h"
#include "ir/lf/arguments.h"

namespace lazyfuse::ir::lf {
namespace {

Op op_named(Word word) {
  const auto* found = std::ranges::find(kOps, word.text, &OpInfo::name);
  word.require(found != kOps.end(), word.quoted(), " is no primitive");
  word.require(found->use == OpInfo::Use::open, word.quoted(),
               " is made by the compiler's passes, and a file cannot hold it");
  return found->op;
}

Op combining_op(Arguments& in) {
  constexpr std::array kChoices{Op::add, Op::mul, Op::min, Op::max};
  return kChoices[in.choice("op", {"add", "mul", "min", "max"})];
}

Padding padding(Arguments& in) {
  constexpr std::array kChoices{Border::constant, Border::replicate, Border::reflect,
                                Border::circular};
  return {kChoices[in.choice("border", {"constant", "replicate", "reflect", "circular"})],
          in.integers("before"), in.integers("after")};
}

Permutation permutation(Arguments& in) {
  Permutation result;
  for (const int64_t dim : in.integers("order")) {
    result.order.push_back(static_cast<int>(std::clamp<int64_t>(dim, -1, kMaxRank)));
  }
  return result;
}

DimMask reduced_dims(Arguments& in) {
  DimMask dims = 0;
  for (const int64_t dim : in.integers("dims")) {
    in.require_of("dims", dim >= 0 && dim < kMaxRank, "holds ", dim, ", which is no dim");
    in.require_of("dims", !contains(dims, static_cast<int>(dim)), "holds ", dim, " twice");
    dims |= only(static_cast<int>(dim));
  }
  return dims;
}

// `first` is the first operand, which may be wrong in any way: infer_type says how.
Attributes read_attributes(const Operation& value, const Operation& first, Arguments& in) {
  const auto extent = [&](int dim) {
    return dim >= 0 && dim < rank(first.shape) ? first.shape[dim] : 0;
  };
  switch (value.op) {
    case Op::scalar:
    case Op::literal: return Literal{in.constant(value.dtype)};
    case Op::permute: return permutation(in);
    case Op::slice:
    case Op::assign_slice: return Slicing{in.integers("start"), in.integers("step")};
    case Op::pad:
    case Op::fold_pad: return padding(in);
    case Op::unfold: return Windows{in.dim(), in.integer("size"), in.integer("step")};
    case Op::fold_windows:
      return Windows{in.dim(), extent(rank(first.shape) - 1), in.integer("step")};
    case Op::concat:
    case Op::gather: return Along{in.dim()};
    case Op::reduce: return Reduce{combining_op(in), reduced_dims(in)};
    case Op::scan:
      return Scan{combining_op(in), in.dim(), in.flag("reverse"),
                  std::max<int64_t>(extent(in.dim()), 1)};
    case Op::argsort:
      return Runs{in.dim(), std::max<int64_t>(extent(in.dim()), 1), in.integer("count")};
    case Op::matmul: return Product{extent(2), first.dtype};
    case Op::check_index: return Bounds{in.integer("extent"), in.flag("wrap")};
    case Op::scatter: {
      constexpr std::array kChoices{Op::identity, Op::add, Op::mul, Op::min, Op::max};
      return Combining{kChoices[in.choice("op", {"assign", "add", "mul", "min", "max"})]};
    }
    default: return {};
  }
}

}  // namespace

Value make_value(const Definition& definition, Ids operands, const Graph& graph) {
  const Op op = op_named(definition.op);
  Arguments in(definition);
  const bool needs_dtype = op == Op::scalar || op == Op::literal;  // To read its number.
  Operation result = definition.type || needs_dtype ? in.type() : Operation{};
  result.op = op;
  std::vector<const Operation*> types;
  for (const Id operand : operands) types.push_back(&graph[operand]);
  result.attributes = read_attributes(result, types.empty() ? result : *types[0], in);

  try {
    infer_type(result, types, definition.type ? Declared::type : Declared::nothing);
  } catch (const IllTyped& error) {
    if (error.attribute != nullptr) in.require_of(error.attribute, false, error.cause);
    in.require(error.operand != kNone, error.cause);
    const Word name = definition.operands[error.operand];
    in.require_at(name, false, name.quoted(), " is ", type_text(*types[error.operand]), ", but ",
                  error.cause);
  }

  if (auto* slicing = std::get_if<Slicing>(&result.attributes)) {
    const Shape& part = op == Op::slice ? result.shape : types[1]->shape;
    for (int dim = 0; dim < rank(part); ++dim) {
      slicing->set(dim, slicing->starts[dim], part[dim], slicing->steps[dim]);
    }
  }
  const bool is_dead = op == Op::input && in.flag("reusable");
  in.finish(result);
  return {result, std::move(operands), definition.backward, is_dead, definition.held};
}

}  // namespace lazyfuse::ir::lf

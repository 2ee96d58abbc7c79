// Values as text. Reports, dumps and .lf files share this notation.
#include <absl/strings/str_cat.h>

#include "ir/graph/graph.h"

namespace lazyfuse::ir {
namespace {

// Only a NaN with a payload needs its bits.
std::string constant(Bits bits, DType dtype) {
  const std::string text = to_string(bits, dtype);
  if (parse_element(text, dtype) == bits) return " value=" + text;
  return absl::StrCat(" bits=0x", absl::Hex(bits));
}

std::string field(const char* name, const auto& value) {
  if constexpr (IntegerRange<decltype(value)>) {
    return absl::StrCat(" ", name, "=", to_string(Shape(value)));
  } else {
    return absl::StrCat(" ", name, "=", value);
  }
}

std::string flag(const char* name, bool is_set) {
  return is_set ? absl::StrCat(" ", name, "=true") : "";
}

std::string combining_op(const Value& value) {
  return absl::StrCat(" op=", value.combine() == Op::identity ? "assign" : name(value.combine()));
}

Ints listed(DimMask mask) {
  Ints dims;
  for (int dim = 0; dim < kMaxRank; ++dim) {
    if (contains(mask, dim)) dims.push_back(dim);
  }
  return dims;
}

std::string attributes_text(const Graph& graph, const Value& value,
                            const std::vector<Bits>& scalars) {
  switch (value.op) {
    case Op::input: return flag("reusable", value.dead);
    case Op::scalar:
      return scalars.empty() ? "" : constant(scalars.at(value.as<Numbered>().number), value.dtype);
    case Op::literal: return constant(value.as<Literal>().bits, value.dtype);
    case Op::result: return field("number", value.as<Numbered>().number);
    case Op::permute: return field("order", value.as<Permutation>().order);
    case Op::slice:
    case Op::assign_slice: {
      const auto& [starts, steps] = value.as<Slicing>();
      return field("start", starts) + field("step", steps);
    }
    case Op::pad:
    case Op::fold_pad: {
      const auto& [border, before, after] = value.as<Padding>();
      return absl::StrCat(" border=", name(border), field("before", before), field("after", after));
    }
    case Op::unfold:
    case Op::fold_windows: {
      const auto [dim, size, step] = value.as<Windows>();
      return field("dim", dim) + (value.op == Op::unfold ? field("size", size) : "") +
             field("step", step);
    }
    case Op::store_into: {
      const auto& [first, strides] = value.as<Strided>();
      return field("first", first) + field("strides", strides);
    }
    case Op::concat:
    case Op::gather: return field("dim", value.as<Along>().dim);
    case Op::reduce:
    case Op::reduce_parts: {
      return combining_op(value) + field("dims", listed(value.as<Reduce>().dims));
    }
    case Op::assemble: {
      const auto& [counts, interleaved] = value.as<Pieces>();
      return field("counts", counts) +
             (interleaved != 0 ? field("interleaved", listed(interleaved)) : "");
    }
    case Op::check_index: {
      const auto& bounds = value.as<Bounds>();
      return field("extent", bounds.extent) + flag("wrap", bounds.negatives_wrap);
    }
    case Op::reduce_range:
    case Op::nest:
    case Op::scatter:
    case Op::scatter_parts: return combining_op(value);
    case Op::scan: {
      const auto& scan = value.as<Scan>();
      return combining_op(value) + field("dim", scan.dim) + flag("reverse", scan.reversed) +
             (value.operands.size() > 1 ? field("tile", scan.tile) : "");
    }
    case Op::argsort:
    case Op::merge: {
      const auto [dim, length, kept] = value.as<Runs>();
      const bool is_split = length < graph[value.operands.at(0)].shape[dim];
      return field("dim", dim) + field("count", kept) + (is_split ? field("run", length) : "");
    }
    case Op::count_digits:
    case Op::distribute: {
      const auto [dim, shift] = value.as<Digits>();
      return field("dim", dim) + field("shift", shift);
    }
    case Op::matmul: {
      const int64_t span = value.as<Product>().span;
      return span != graph[value.operands.at(0)].shape[-1] ? field("span", span) : "";
    }
    default: return "";
  }
}

}  // namespace

std::string type_text(const Operation& value) { return name(value.dtype) + to_string(value.shape); }

std::string to_string(const Graph& graph, Id id, const std::vector<Bits>& scalars) {
  const Value& value = graph[id];
  std::string text = absl::StrCat("%", id, " = ", name(value.op));
  for (const Id operand : value.operands) absl::StrAppend(&text, " %", operand);
  absl::StrAppend(&text, attributes_text(graph, value, scalars), " : ", type_text(value),
                  value.backward ? " @backward" : "");
  return text;
}

std::string to_string(const Graph& graph) {
  std::string text;
  for (Id id = 0; id < graph.size(); ++id) absl::StrAppend(&text, to_string(graph, id), "\n");
  return text + outputs_text(graph);
}

std::string outputs_text(const Graph& graph) {
  std::string text = "return";
  for (const Id output : graph.outputs) absl::StrAppend(&text, " %", output);
  return text + "\n";
}

}  // namespace lazyfuse::ir

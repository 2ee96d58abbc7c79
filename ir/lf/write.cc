#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "ir/lf/lf.h"
#include "ir/plan/library_product.h"
#include "ir/record/order.h"

namespace lazyfuse::ir {
namespace {

// Only a NaN with a payload needs its bits.
std::string constant(Bits bits, DType dtype) {
  const std::string text = to_string(bits, dtype);
  if (parse_element(text, dtype) == bits) return " value=" + text;
  return absl::StrCat(" bits=0x", absl::Hex(bits));
}

std::string every_other(const Shape& numbers, int first) {
  Shape chosen;
  for (int place = first; place < rank(numbers); place += 2) chosen.push_back(numbers[place]);
  return to_string(chosen);
}

std::string combining_op(const Value& value) {
  return absl::StrCat(" op=", value.combine() == Op::identity ? "assign" : name(value.combine()));
}

std::string reduced_dims(const Value& value) {
  Shape dims;
  for (int dim = 0; dim < kMaxRank; ++dim) {
    if (value.reduces(dim)) dims.push_back(dim);
  }
  return to_string(dims);
}

std::string flag(const char* name, bool is_set) {
  return is_set ? absl::StrCat(" ", name, "=true") : "";
}

std::string attributes(const Graph& graph, const Value& value, const std::vector<Bits>& scalars) {
  const Shape& numbers = value.attributes;
  switch (value.op) {
    case Op::input: return flag("reusable", value.dead);
    case Op::scalar: return scalars.empty() ? "" : constant(scalars.at(numbers[0]), value.dtype);
    case Op::literal: return constant(value.bits(), value.dtype);
    case Op::permute: return " order=" + to_string(numbers);
    case Op::slice:
    case Op::assign_slice:
      return absl::StrCat(" start=", every_other(numbers, 0), " step=", every_other(numbers, 1));
    case Op::pad:
    case Op::fold_pad:
      return absl::StrCat(" border=", name(value.border()), " before=", every_other(numbers, 1),
                          " after=", every_other(numbers, 2));
    case Op::unfold:
      return absl::StrCat(" dim=", value.dim(), " size=", value.shape[-1],
                          " step=", value.window_step());
    case Op::fold_windows: return absl::StrCat(" dim=", value.dim(), " step=", value.window_step());
    case Op::concat:
    case Op::gather: return absl::StrCat(" dim=", value.dim());
    case Op::reduce:
    case Op::reduce_parts: return combining_op(value) + " dims=" + reduced_dims(value);
    case Op::check_index:
      return absl::StrCat(" extent=", numbers[0], flag("wrap", numbers[1] != 0));
    case Op::reduce_range:
    case Op::scatter:
    case Op::scatter_parts: return combining_op(value);
    case Op::scan: {
      const Scan scan = Scan::of(value);
      const bool is_split = value.operands.size() > 1;
      return absl::StrCat(combining_op(value), " dim=", scan.dim, flag("reverse", scan.reversed),
                          is_split ? absl::StrCat(" tile=", scan.tile) : "");
    }
    case Op::argsort:
    case Op::merge: {
      const Runs runs = Runs::of(value);
      const bool is_split = runs.length < graph.values.at(value.operands.at(0)).shape[runs.dim];
      return absl::StrCat(" dim=", runs.dim, " count=", runs.kept,
                          is_split ? absl::StrCat(" run=", runs.length) : "");
    }
    case Op::matmul: {
      if (calls_library(value)) return " library=cublaslt";
      const bool is_split = numbers[0] != graph.values.at(value.operands.at(0)).shape[-1];
      return is_split ? absl::StrCat(" span=", numbers[0]) : "";
    }
    default: return "";
  }
}

}  // namespace

std::string to_lf(const Graph& graph, Id id, const std::vector<Bits>& scalars) {
  const Value& value = graph[id];
  std::string text = absl::StrCat("%", id, " = ", name(value.op));
  for (const Id operand : value.operands) absl::StrAppend(&text, " %", operand);
  absl::StrAppend(&text, attributes(graph, value, scalars), " : ", name(value.dtype),
                  to_string(value.shape), value.backward ? " @backward" : "");
  return text;
}

std::string to_lf(const Listing& listing) {
  std::string text = absl::StrCat("lazyfuse ", kLfVersion, "\n");
  for (Id id = 0; id < listing.graph.size(); ++id) {
    text += to_lf(listing.graph, id, listing.scalars);
    if (listing.graph[id].held) text += " @held";
    if (!listing.sources.empty() && !listing.sources[id].file.empty()) {
      const auto& [file, line] = listing.sources[id];
      absl::StrAppend(&text, " @\"", absl::Utf8SafeCEscape(file), "\":", line);
    }
    text += "\n";
  }
  text += "return";
  for (const Id output : listing.graph.outputs) absl::StrAppend(&text, " %", output);
  return text + "\n";
}

}  // namespace lazyfuse::ir

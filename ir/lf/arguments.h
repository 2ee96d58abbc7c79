// The operands, attributes and type that a definition gives to its primitive. Every method throws
// Mistake, at the word that is to blame, if they are not what is asked for.
#pragma once

#include <initializer_list>
#include <optional>
#include <vector>

#include "ir/graph/graph.h"
#include "ir/lf/syntax.h"

namespace lazyfuse::ir::lf {

// No extent, attribute or count of elements is larger, so sums of a few cannot overflow.
inline constexpr int64_t kLargest = int64_t{1} << 48;

std::string type_text(const Operation& value);  // "float32[2, 3]"

class Arguments {
 public:
  Arguments(const Definition& definition, const Ids& operands, const Graph& graph);

  // Blames the primitive, or an operand or attribute of it.
  void require(bool holds, const auto&... cause) const {
    require_at(definition_.op, holds, cause...);
  }
  void require_of(int operand, bool holds, const auto&... cause) const {
    const Word name = definition_.operands[operand];
    require_at(name, holds, name.quoted(), " is ", type_text((*this)[operand]), ", but ", cause...);
  }
  void require_of(const char* attribute, bool holds, const auto&... cause) const {
    require_at(find(attribute).value, holds, attribute, " ", cause...);
  }

  int count() const { return static_cast<int>(operands_.size()); }
  void take_operands(int expected) const;
  const Value& operator[](int operand) const { return graph_[operands_[operand]]; }

  bool has_type() const { return definition_.type.has_value(); }
  Operation type() const;
  void require_size(const Shape& shape) const;

  bool has(const char* name) const;
  int64_t integer(const char* name, int64_t least, int64_t most = kLargest);
  int dim(const Shape& shape);  // The attribute "dim".
  Shape integers(const char* name);
  Shape for_each_dim(const char* name, const Shape& shape);
  int choice(const char* name, std::initializer_list<const char*> choices);  // Its position.
  bool flag(const char* name) { return has(name) && choice(name, {"false", "true"}) == 1; }
  Bits constant(DType dtype);  // The attribute "value" or "bits".

  // No attribute may be left over, and a type that is written must be the result's.
  void finish(const Operation& result) const;

 private:
  void require_at(Word word, bool holds, const auto&... cause) const {
    if (!holds) word.fail(std::string(definition_.op.text), ": ", cause...);
  }
  const Attribute& find(const char* name) const;
  const Attribute& get(const char* name);  // Also counts it as used.

  const Definition& definition_;
  const Ids& operands_;
  const Graph& graph_;
  std::vector<bool> used_;  // By attribute.
};

}  // namespace lazyfuse::ir::lf

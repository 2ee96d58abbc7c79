// The attributes and the type that a definition gives to its primitive. Every method throws
// Mistake, at the word that is to blame, if they are not what is asked for.
#pragma once

#include <initializer_list>
#include <vector>

#include "ir/graph/graph.h"
#include "ir/lf/syntax.h"

namespace lazyfuse::ir::lf {

class Arguments {
 public:
  explicit Arguments(const Definition& definition)
      : definition_(definition), used_(definition.attributes.size()) {}

  // These blame some word, the primitive, or an attribute's value.
  void require_at(Word word, bool holds, const auto&... cause) const {
    if (!holds) word.fail(std::string(definition_.op.text), ": ", cause...);
  }
  void require(bool holds, const auto&... cause) const {
    require_at(definition_.op, holds, cause...);
  }
  void require_of(const char* attribute, bool holds, const auto&... cause) const {
    require_at(find(attribute).value, holds, attribute, " ", cause...);
  }

  Operation type() const;

  // No number is beyond kMaxElements, so sums of a few cannot overflow.
  int64_t integer(const char* name);
  Ints integers(const char* name);
  int dim();                                                                 // The attribute "dim".
  int choice(const char* name, std::initializer_list<const char*> choices);  // Its position.
  bool flag(const char* name) { return has(name) && choice(name, {"false", "true"}) == 1; }
  Bits constant(DType dtype);  // The attribute "value" or "bits".

  // No attribute may be left over, and a type that is written must be the result's.
  void finish(const Operation& result) const;

 private:
  int64_t bounded(Word number) const;
  void require_size(const Shape& shape) const;
  bool has(const char* name) const;
  const Attribute& find(const char* name) const;
  const Attribute& get(const char* name);  // Also counts it as used.

  const Definition& definition_;
  std::vector<bool> used_;  // By attribute.
};

}  // namespace lazyfuse::ir::lf

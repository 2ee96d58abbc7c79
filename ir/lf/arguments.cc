#include "ir/lf/arguments.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <charconv>

namespace lazyfuse::ir::lf {
namespace {

DType dtype_named(Word word) {
  std::vector<const char*> names;
  for (int number = 0; number <= static_cast<int>(float64); ++number) {
    const auto dtype = static_cast<DType>(number);
    if (word.text == name(dtype)) return dtype;
    names.push_back(name(dtype));
  }
  word.fail(word.quoted(), " is none of the dtypes ", absl::StrJoin(names, ", "));
}

std::string_view name_of(const Attribute& attribute) { return attribute.name.text; }

}  // namespace

Operation Arguments::type() const {
  require(definition_.type.has_value(), "its type must be written, as in \": float32[2, 3]\"");
  Operation result{.dtype = dtype_named(definition_.type->dtype)};
  for (const Word extent : definition_.type->extents) {
    require_at(extent, extent.integer() >= 0, "an extent cannot be negative");
    result.shape.push_back(extent.integer());
  }
  require_size(result.shape);
  return result;
}

void Arguments::require_size(const Shape& shape) const {
  const Word blamed = definition_.type ? definition_.type->dtype : definition_.op;
  require_at(blamed, rank(shape) <= kMaxRank, "a shape has at most ", kMaxRank, " dims");
  int64_t room = kMaxElements;
  for (const int64_t extent : shape) room /= std::max<int64_t>(extent, 1);
  require_at(blamed, room > 0, "shape ", to_string(shape),
             " is too large: the limit is 2^48 elements");
}

bool Arguments::has(const char* name) const {
  return std::ranges::count(definition_.attributes, name, name_of) > 0;
}

const Attribute& Arguments::find(const char* name) const {
  require(has(name), "the attribute \"", name, "\" is missing");
  return *std::ranges::find(definition_.attributes, name, name_of);
}

const Attribute& Arguments::get(const char* name) {
  const Attribute& found = find(name);
  used_[&found - definition_.attributes.data()] = true;
  return found;
}

int64_t Arguments::bounded(Word number) const {
  const int64_t value = number.integer();
  require_at(number, value >= -kMaxElements && value <= kMaxElements, value, " is beyond 2^48");
  return value;
}

int64_t Arguments::integer(const char* name) { return bounded(get(name).value); }

int Arguments::dim() {
  const int64_t number = integer("dim");
  require_of("dim", number >= 0 && number < kMaxRank, "cannot be ", number);
  return static_cast<int>(number);
}

Ints Arguments::integers(const char* name) {
  const Attribute& attribute = get(name);
  require_of(name, attribute.value.text == "[", "must be a list, as in [0, 1]");
  Ints numbers;
  for (const Word item : attribute.items) numbers.push_back(bounded(item));
  return numbers;
}

int Arguments::choice(const char* name, std::initializer_list<const char*> choices) {
  const Word word = get(name).value;
  const auto* found = std::find(choices.begin(), choices.end(), word.text);
  require_of(name, found != choices.end(), "must be one of ", absl::StrJoin(choices, ", "),
             ", not ", word.quoted());
  return static_cast<int>(found - choices.begin());
}

Bits Arguments::constant(DType dtype) {
  if (!has("bits")) {
    const Word word = get("value").value;
    const std::optional<Bits> bits = parse_element(word.text, dtype);
    require_at(word, bits.has_value(), word.quoted(), " is no value of ", name(dtype));
    return *bits;
  }
  require_of("bits", !has("value"), "and value cannot both be given");
  const std::string_view text = get("bits").value.text;
  require_of("bits", text.starts_with("0x"), "must be hexadecimal, as in 0x7fc00001");
  Bits bits = 0;
  const auto [end, error] = std::from_chars(text.data() + 2, text.data() + text.size(), bits, 16);
  require_of("bits",
             error == std::errc() && end == text.data() + text.size() && is_element(bits, dtype),
             "must be those of one ", name(dtype));
  return bits;
}

void Arguments::finish(const Operation& result) const {
  for (size_t i = 0; i < used_.size(); ++i) {
    const Word name = definition_.attributes[i].name;
    const bool repeats = std::ranges::count(definition_.attributes, name.text, name_of) > 1;
    require_at(name, used_[i], "the attribute ", name.quoted(),
               repeats ? " is given twice" : " is unknown");
  }
  require_size(result.shape);
  if (!definition_.type) return;
  const Operation written = type();
  require_at(definition_.type->dtype,
             written.dtype == result.dtype && written.shape == result.shape, "it gives ",
             type_text(result), ", not ", type_text(written));
}

}  // namespace lazyfuse::ir::lf

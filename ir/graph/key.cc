#include "ir/graph/key.h"

#include <algorithm>
#include <bit>

namespace lazyfuse::ir {
namespace {

// A value in a key is this, then its extents, attributes and operands. After the last value come
// the outputs, and then their number.
struct alignas(int64_t) Header {
  Op op{};
  uint8_t dtype = 0;
  uint8_t rank = 0;
  uint8_t attributes = 0;  // Which struct they are.
  uint8_t operands = 0;
  bool backward = false;
  bool dead = false;
  bool held = false;
};

// The inverse of for_each_word.
template <class T>
void read_words(T& x, const int64_t*& next) {
  if constexpr (std::is_scalar_v<T>) {
    x = static_cast<T>(*next++);
  } else if constexpr (std::ranges::range<T>) {
    x.resize(*next++);
    for (auto& item : x) read_words(item, next);
  } else {
    for_each_field(x, [&](auto& field) { read_words(field, next); });
  }
}

template <size_t candidate = 0>
void read_attributes(Attributes& attributes, size_t index, const int64_t*& next) {
  if constexpr (candidate < std::variant_size_v<Attributes>) {
    if (index != candidate) return read_attributes<candidate + 1>(attributes, index, next);
    read_words(attributes.emplace<candidate>(), next);
  }
}

}  // namespace

KeyWriter::KeyWriter() {
  key_.reserve(512);
  headers_.reserve(128);
}

Id KeyWriter::add(Op op, const Operation& like, const Attributes& attributes,
                  std::span<const Id> operands, bool backward) {
  headers_.push_back(key_.size());
  key_.push_back(std::bit_cast<int64_t>(Header{
      .op = op,
      .dtype = static_cast<uint8_t>(like.dtype),
      .rank = static_cast<uint8_t>(like.shape.size()),
      .attributes = static_cast<uint8_t>(attributes.index()),
      .operands = static_cast<uint8_t>(operands.size()),
      .backward = backward,
  }));
  for (const int64_t extent : like.shape) key_.push_back(extent);
  if (!std::holds_alternative<std::monostate>(attributes)) {
    for_each_word(attributes, [this](int64_t word) { key_.push_back(word); });
  }
  for (const Id operand : operands) key_.push_back(operand);
  return static_cast<Id>(headers_.size()) - 1;
}

void KeyWriter::mark_dead(Id id) {
  key_[headers_[id]] |= std::bit_cast<int64_t>(Header{.dead = true});
}
void KeyWriter::mark_held(Id id) {
  key_[headers_[id]] |= std::bit_cast<int64_t>(Header{.held = true});
}

GraphKey KeyWriter::finish(std::span<const Id> outputs) && {
  for (const Id output : outputs) key_.push_back(output);
  key_.push_back(std::ssize(outputs));
  return std::move(key_);
}

Graph decode(const GraphKey& key) {
  const int64_t* outputs = &key.back() - key.back();
  Graph graph;
  graph.outputs.assign(outputs, &key.back());
  // The last value is an output, so this spares a large graph the copies of growing.
  if (!graph.outputs.empty()) graph.values.reserve(std::ranges::max(graph.outputs) + 1);
  for (const int64_t* next = key.data(); next != outputs;) {
    const auto header = std::bit_cast<Header>(*next++);
    Value& value = graph.values.emplace_back();
    value.op = header.op;
    value.dtype = static_cast<DType>(header.dtype);
    value.backward = header.backward;
    value.dead = header.dead;
    value.held = header.held;
    for (int dim = 0; dim < header.rank; ++dim) value.shape.push_back(*next++);
    read_attributes(value.attributes, header.attributes, next);
    value.operands.resize(header.operands);
    for (Id& operand : value.operands) read_words(operand, next);
  }
  return graph;
}

}  // namespace lazyfuse::ir

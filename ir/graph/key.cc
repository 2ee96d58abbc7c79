#include "ir/graph/key.h"

#include <algorithm>
#include <bit>

namespace lazyfuse::ir {
namespace {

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

GraphKey KeyWriter::finish(std::span<const Id> outputs) && {
  key_.resize(used_);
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
    const auto header = std::bit_cast<KeyWriter::Header>(*next++);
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

// Evaluates four graphs, whose inputs hold 0, 1, 2 and so on, and saves their results in the file
// that is named. Under LAZYFUSE_DUMP it wrote the .lf files beside it.
#include <lazyfuse/lazyfuse.h>

#include <numeric>

using namespace lazyfuse;
using Tensors = std::vector<Tensor>;

Tensor counting(const Shape& shape, DType dtype = float32) {
  std::vector<int> values(std::reduce(shape.begin(), shape.end(), 1, std::multiplies()));
  std::iota(values.begin(), values.end(), 0);
  return from_data(values, shape, {.dtype = dtype});
}

Tensors with_gradients(Tensor (*f)(const Tensors&), const Tensors& arguments) {
  return leaves(vjp(f, arguments, counting(f(arguments).shape())));
}

Tensor norm_and_loss(const Tensors& x) {
  const Tensor logits = layer_norm(dropout(gelu(sin(x[0])), 0.25), {.weight = x[1]});
  return cross_entropy(logits, counting({4}, int64), {.reduction = Reduction::none});
}

Tensor windows(const Tensors& x) {
  const Tensor padded = pad(cos(x[0]), {1, 2, 2, 1}, PadMode::reflect);
  return max_pool2d(conv2d(padded, sin(x[1]), {.stride = {2}}), {2});
}

Tensor order_and_indexing(const Tensors& x) {
  const Tensor rows = embedding(counting({5}, int32) * 2 % 3, sin(x[0]));
  return slice_assign(cumsum(sort(rows).values, 0), {Slice{1, 5, 2}}, flip(rows(0), 0));
}

Tensors integers() {
  const Tensor x = counting({2, 6}, int16) * 37 - 100;
  return {cat({x / 7, remainder(x, 5), x >> 2}, 1), argmax(x ^ 21, 1), randint(-5, 5, {6})};
}

int main(int /*argc*/, char** argv) {
  const std::map<std::string, Tensors> graphs{
      {"indexing", with_gradients(order_and_indexing, {counting({3, 4})})},
      {"integers", integers()},
      {"loss", with_gradients(norm_and_loss, {counting({4, 6}), counting({6})})},
      {"windows", with_gradients(windows, {counting({1, 2, 6, 6}), counting({2, 2, 3, 3})})}};
  for (const auto& [name, results] : graphs) eval(results);
  save_safetensors(argv[1], state_dict(graphs));
}

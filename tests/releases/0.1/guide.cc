// The program of docs/guide.md in release 0.1.
#include <lazyfuse/lazyfuse.h>

#include <iostream>

using namespace lazyfuse;
struct Layer {
  Tensor w, b;

  static constexpr std::array tensor_names{"w", "b"};
  auto tensors() { return std::tie(w, b); }
};
using Model = std::vector<Layer>;

Model make_model() { return {{randn({2, 32}), zeros({32})}, {0.1 * randn({32, 2}), zeros({2})}}; }

Tensor predict(const Model& model, const Tensor& points) {
  const Tensor hidden = hardswish(matmul(points, model[0].w) + model[0].b);
  return matmul(hidden, model[1].w) + model[1].b;
}

Tensor loss_of(const Model& model, const Tensor& points, const Tensor& labels) {
  return cross_entropy(predict(model, points), labels);
}
int main() {
  const Tensor a = tensor({{1.0, 2.0, 3.0}, {4.0, 5.0, 6.0}});
  std::cout << a * 10 + arange(3) << "\n";
  std::cout << sum(a, 1) << "\n";
  std::cout << mean(a).item<float>() << "\n";
  const std::vector<uint8_t> pixels{0, 51, 102, 255};
  const Tensor image = from_data(pixels, {2, 2}).to(float32) / 255;
  const std::vector<float> brightest = amax(image, 1).to_vector<float>();
  std::cout << brightest[0] << " " << zeros({2}, {.dtype = int8}) << "\n";
  Tensor b = a;
  b = slice_assign(b, {Slice{}, 0}, 0);
  b += 1;
  std::cout << b(-1, Slice{0, 2}) << " " << a(-1, Slice{0, 2}) << "\n";
  try {
    const Tensor wrong = a + ones({2});
  } catch (const ArgumentError& error) {
    std::cout << error.what() << "\n";
  }
  const Tensor x = randn({1000, 256});
  eval(x);
  const Tensor shifted = exp(x - amax(x, -1, {.keepdim = true}));
  const Tensor shares = shifted / sum(shifted, -1, {.keepdim = true});
  std::cout << explain({shares}).kernels.size() << " kernel\n";
  const Tensor on_host = ones({2}, {.device = Device::cpu()});
  std::cout << on_host.to(a.device()) + sum(a, 1) << "\n";
  const auto cube = [](const Tensor& t) { return t * t * t; };
  const auto [value, slope] = value_and_grad(cube)(tensor(2.0));
  const Tensor curvature = grad(grad(cube))(tensor(5.0));
  std::cout << value.item<int>() << " " << slope.item<int>() << " " << curvature.item<int>()
            << "\n";
  const auto label = [](const Tensor& points) { return (sum(square(points), 1) < 1.4).to(int64); };
  Model model = make_model();
  AdamW optimizer({.lr = 0.03});
  Generator generator(1);

  for (int step = 1; step <= 300; ++step) {
    const Tensor points = randn({256, 2}, {.generator = &generator});
    const auto [loss, gradients] = value_and_grad(loss_of)(model, points, label(points));
    optimizer.step(model, gradients);
    if (step % 150 == 0) std::cout << "step " << step << ": loss " << loss.item<float>() << "\n";
  }

  const Tensor unseen = randn({10000, 2});
  std::cout << "accuracy " << mean(argmax(predict(model, unseen), 1) == label(unseen)).item<float>()
            << "\n";
  using State = std::map<std::string, Tensor>;
  save_safetensors("checkpoint.safetensors", state_dict(std::map<std::string, State>{
                                                 {"model", state_dict(model)},
                                                 {"optimizer", optimizer.state()},
                                                 {"random", {{"state", generator.state()}}},
                                             }));

  std::map<std::string, State> saved;
  for (const auto& [path, stored] : load_safetensors("checkpoint.safetensors")) {
    const size_t dot = path.find('.');
    saved[path.substr(0, dot)][path.substr(dot + 1)] = stored;
  }
  Model restored = make_model();
  load_state_dict(restored, saved["model"]);
  optimizer.load_state(saved["optimizer"]);
  generator.load_state(saved["random"]["state"]);
  std::cout << std::boolalpha << equal(predict(restored, unseen), predict(model, unseen)) << "\n";
}

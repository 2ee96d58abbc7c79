// `checkpoint write FOLDER` trains for five steps, saves before.safetensors, trains for three more
// and saves after.safetensors. `checkpoint resume FOLDER` must get from the one to the other.
#include <lazyfuse/lazyfuse.h>

#include <iostream>

using namespace lazyfuse;
using State = std::map<std::string, Tensor>;

struct Layer {
  Tensor w, b;

  static constexpr std::array tensor_names{"w", "b"};
  auto tensors() { return std::tie(w, b); }
};

struct Run {
  std::vector<Layer> layers{{0.5 * randn({3, 4}), zeros({4})}, {0.5 * randn({4, 2}), zeros({2})}};
  State others{{"half", ones({2}, {.dtype = bfloat16})}, {"wide", ones({2}, {.dtype = float64})}};
  AdamW adam{{.lr = 0.05}};
  Sgd sgd{{.lr = 0.125, .momentum = 0.5}};
  Generator generator{7};

  void train(int steps) {
    for (int step = 0; step < steps; ++step) {
      const Tensor points = randn({16, 3}, {.generator = &generator});
      const Tensor labels = randint(0, 2, {16}, {.generator = &generator});
      adam.step(layers, grad([&](const std::vector<Layer>& p) {
                  const Tensor hidden =
                      dropout(tanh(matmul(points, p[0].w) + p[0].b), 0.25, {&generator});
                  return cross_entropy(matmul(hidden, p[1].w) + p[1].b, labels);
                })(layers));
      sgd.step(others, tree_map([](const Tensor& x) { return x + 1; }, others));
    }
  }

  State state() const {
    return state_dict(std::map<std::string, State>{{"layers", state_dict(layers)},
                                                   {"others", others},
                                                   {"adam", adam.state()},
                                                   {"sgd", sgd.state()},
                                                   {"random", {{"state", generator.state()}}}});
  }

  void load(const State& whole) {
    std::map<std::string, State> parts;
    for (const auto& [path, stored] : whole) {
      const size_t dot = path.find('.');
      parts[path.substr(0, dot)][path.substr(dot + 1)] = stored;
    }
    load_state_dict(layers, parts["layers"]);
    load_state_dict(others, parts["others"]);
    adam.load_state(parts["adam"]);
    sgd.load_state(parts["sgd"]);
    generator.load_state(parts["random"]["state"]);
  }
};

bool matches(const State& actual, const State& expected, double tolerance) {
  for (const auto& [path, wanted] : expected) {
    const Tensor found = actual.at(path).to(wanted.device());
    if (found.dtype() == wanted.dtype() && allclose(found, wanted, 0, tolerance)) continue;
    std::cerr << path << " is " << found << ", not " << wanted << "\n";
    return false;
  }
  return true;
}

int main(int /*argc*/, char** argv) {
  const std::filesystem::path folder = argv[2];
  Run run;
  if (std::string_view(argv[1]) == "write") {
    run.train(5);
    save_safetensors(folder / "before.safetensors", run.state());
    run.train(3);
    save_safetensors(folder / "after.safetensors", run.state());
    return 0;
  }
  const State before = load_safetensors(folder / "before.safetensors");
  run.load(before);
  if (!matches(run.state(), before, 0)) return 1;
  run.train(3);
  return matches(run.state(), load_safetensors(folder / "after.safetensors"), 1e-5) ? 0 : 1;
}

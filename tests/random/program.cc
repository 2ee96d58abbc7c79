#include "tests/random/program.h"

#include "ir/dtype.h"

namespace lazyfuse::testing {
namespace {

using Tensors = std::vector<Tensor>;

using Kind = RandomProgram::Kind;

bool is_on_grids(Kind kind) { return kind == Kind::stencils || kind == Kind::reductions; }

// The oracle is slow, and a chain that shrinks to nothing shows nothing.
bool has_useful_size(const RandomProgram& program, const Tensor& x) {
  if (x.ndim() > 6) return false;
  if (program.kind == Kind::views) return x.numel() >= 6 && x.numel() <= 1000;
  if (program.kind == Kind::short_axes && x.numel() < 50) return false;
  if (program.kind == Kind::batches) return x.numel() >= 12400 && x.numel() <= 30000;
  if (is_on_grids(program.kind)) return x.numel() >= 6200 && x.numel() <= 20000;
  return x.numel() <= (program.kind == Kind::large ? 4 * program.setting.large_elements : 100000);
}

Tensor first_input(const RandomProgram& program, const Setting& setting) {
  Draw draw(~program.seed, setting);
  if (program.kind == Kind::short_axes) {
    const Shape shape = draw.shape_with_short_axes();
    return draw.input(shape, draw.dtype());
  }
  if (is_on_grids(program.kind)) {
    const Shape shape = draw.shape_of_grid();
    return draw.input(shape, draw.chance(3) ? draw.dtype() : float32);
  }
  if (program.kind == Kind::batches) {
    const int64_t length = draw.one_of({16, 24, 32, 50, 64, 128});
    const int64_t items = draw.between(13000, 27000) / length;
    const Shape shape = draw.chance(3) ? Shape{3, items / 3, length} : Shape{items, length};
    return draw.input(shape, draw.chance(3) ? draw.dtype() : float32);
  }
  const Shape shape =
      program.kind == Kind::views ? Shape{draw.between(2, 20), draw.between(3, 20)} : draw.shape();
  return draw.input(shape, draw.dtype());
}

const std::vector<std::vector<RandomOp>>& families_of(Kind kind) {
  switch (kind) {
    case Kind::views: return chained_views();
    case Kind::short_axes: return short_axis_ops();
    case Kind::stencils: return stencil_ops();
    case Kind::batches: return batch_ops();
    case Kind::reductions: return reduction_ops();
    default: return random_ops();
  }
}

Tensors run_steps(const RandomProgram& program, Inputs& inputs, std::set<std::string>* used) {
  Setting setting = program.setting;
  setting.inputs = &inputs;
  Tensors pool{first_input(program, setting)};
  Tensors results;
  for (const RandomProgram::Step& step : program.steps) {
    Draw draw(step.seed, setting, pool);
    try {
      const Tensor result =
          step.op->apply(program.kind == Kind::views ? pool.back() : draw.recent(), draw);
      if (!has_useful_size(program, result)) continue;
      pool.push_back(result);
    } catch (const ArgumentError&) {
      continue;
    }
    if (step.is_result) results.push_back(pool.back());
    if (used != nullptr) used->insert(step.op->name);
  }
  results.push_back(pool.back());
  return results;
}

// The results, and last the gradients of the float inputs under random cotangents.
Tensors differentiate(const RandomProgram& program, const Tensors& inputs, int times) {
  if (times == 0) {
    Inputs again{inputs};
    return run_steps(program, again, nullptr);
  }
  const auto inner = [&](const Tensors& x) { return differentiate(program, x, times - 1); };
  Draw draw(program.seed + times, program.setting);
  Tensors cotangents;
  for (const Tensor& each : inner(inputs))
    cotangents.push_back(draw.input(each.shape(), each.dtype()));
  auto [results, gradients] = vjp(inner, inputs, cotangents);
  for (const Tensor& gradient : gradients) {
    if (ir::is_float(gradient.dtype())) results.push_back(gradient);
  }
  return results;
}

}  // namespace

// Each program keeps to a few families, so that ops of one kind often meet.
RandomProgram::RandomProgram(uint64_t seed, Kind kind) : seed(seed), kind(kind) {
  Draw draw(seed);
  setting.data = static_cast<Data>(draw.between(0, 2));
  gradients = draw.one_of({0, 0, 0, 0, 1, 1, 1, 2});
  int64_t most_steps = gradients == 2 ? 4 : 12;
  if (kind == Kind::views) {
    setting.data = Data::small_integers;
    gradients = draw.one_of({0, 0, 1});
    most_steps = 200;
  } else if (is_on_grids(kind) || kind == Kind::batches) {
    gradients = draw.one_of({0, 0, 1});
    most_steps = gradients == 1 ? 4 : 8;
  } else if (kind == Kind::large) {
    setting = {Data::absent, int64_t{1} << draw.one_of({17, 18, 20, 22, 24, 26, 28, 33})};
    gradients = draw.one_of({0, 1, 1});
    most_steps = 5;
  }

  const auto any_of = [&](const auto& all) { return &all[draw.between(0, std::ssize(all) - 1)]; };
  std::vector<const std::vector<RandomOp>*> families;
  for (int64_t count = draw.between(2, 5); count > 0; --count)
    families.push_back(any_of(families_of(kind)));
  for (int64_t count = draw.between(2, most_steps); count > 0; --count) {
    steps.push_back({any_of(**any_of(families)), static_cast<uint64_t>(draw.between(0, INT64_MAX)),
                     draw.chance(kind == Kind::views ? 100 : 4)});
  }
}

Tensors RandomProgram::record(std::set<std::string>* used) const {
  Inputs inputs;
  manual_seed(seed);
  Tensors results = run_steps(*this, inputs, used);
  return gradients == 0 ? results : differentiate(*this, inputs.tensors, gradients);
}

Tensors RandomProgram::inputs() const {
  Inputs inputs;
  run_steps(*this, inputs, nullptr);
  return inputs.tensors;
}

Tensors RandomProgram::operator()(const Tensors& inputs) const {
  return differentiate(*this, inputs, gradients);
}

RandomProgram shrink(RandomProgram program,
                     const std::function<bool(const RandomProgram&)>& fails) {
  const auto attempt = [&](const std::function<void(RandomProgram&)>& simplify) {
    RandomProgram simpler = program;
    simplify(simpler);
    if (!fails(simpler)) return false;
    program = simpler;
    return true;
  };
  for (bool shrank = true; shrank;) {
    shrank = program.gradients > 0 && attempt([](RandomProgram& p) { --p.gradients; });
    for (size_t i = program.steps.size(); i-- > 0;) {
      const bool is_gone = attempt([&](RandomProgram& p) { p.steps.erase(p.steps.begin() + i); });
      shrank |= is_gone || (program.steps[i].is_result &&
                            attempt([&](RandomProgram& p) { p.steps[i].is_result = false; }));
    }
  }
  return program;
}

}  // namespace lazyfuse::testing

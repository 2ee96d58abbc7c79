#include "tests/random/program.h"

#include "ir/dtype.h"

namespace lazyfuse::testing {
namespace {

using Tensors = std::vector<Tensor>;

constexpr int64_t kMostElements = 100000;  // The oracle is slow.

Tensors run_steps(const RandomProgram& program, const Tensor& input, std::set<std::string>* used) {
  manual_seed(program.seed);
  Tensors pool{input};
  Tensors results;
  for (const RandomProgram::Step& step : program.steps) {
    Draw draw(step.seed, program.data, pool);
    try {
      const Tensor result = step.op->apply(draw.recent(), draw);
      if (result.numel() > kMostElements || result.ndim() > 6) continue;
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

// The results, and last the input's gradient under random cotangents.
Tensors differentiate(const RandomProgram& program, const Tensor& input, int times,
                      std::set<std::string>* used) {
  if (times == 0) return run_steps(program, input, used);
  const auto inner = [&](const Tensor& x) { return differentiate(program, x, times - 1, used); };
  const Tensors none;
  Draw draw(program.seed + times, program.data, none);
  Tensors cotangents;
  for (const Tensor& each : inner(input))
    cotangents.push_back(draw.input(each.shape(), each.dtype()));
  auto [results, gradient] = vjp(inner, input, cotangents);
  results.push_back(gradient);
  return results;
}

}  // namespace

// Each program keeps to a few families, so that ops of one kind often meet.
RandomProgram::RandomProgram(uint64_t seed) : seed(seed) {
  const Tensors none;
  Draw draw(seed, {}, none);
  data = static_cast<Data>(draw.between(0, 2));
  gradients = draw.one_of({0, 0, 0, 0, 1, 1, 1, 2});

  const auto any_of = [&](const auto& all) { return &all[draw.between(0, std::ssize(all) - 1)]; };
  std::vector<const std::vector<RandomOp>*> families;
  for (int64_t count = draw.between(2, 5); count > 0; --count)
    families.push_back(any_of(random_ops()));
  for (int64_t count = draw.between(2, gradients == 2 ? 4 : 12); count > 0; --count) {
    steps.push_back({any_of(**any_of(families)), static_cast<uint64_t>(draw.between(0, INT64_MAX)),
                     draw.chance(4)});
  }
}

Tensors RandomProgram::record(std::set<std::string>* used) const {
  const Tensors none;
  Draw draw(~seed, data, none);
  const Shape shape = draw.shape();
  const Tensor input = draw.input(shape, draw.dtype());
  return differentiate(*this, input, ir::is_float(input.dtype()) ? gradients : 0, used);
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

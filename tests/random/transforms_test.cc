// Random programs under each transform, against the same thing written out.
#include <gtest/gtest.h>

#include <cmath>

#include "frontend/eval/capture.h"
#include "tests/random/program.h"
#include "tests/random/seeds.h"
#include "tests/support/expect.h"
#include "tests/support/oracle.h"

namespace lazyfuse::testing {
namespace {

using Tensors = std::vector<Tensor>;
using TreeFunction = std::function<Tensors(const Tensors&)>;

constexpr int kItems = 3;

// The same elements in other places, so that positions stay in range.
Tensor rotated(const Tensor& x, int by) {
  Tensor other = x.numel() == 0 ? x : reshape(roll(flatten(x), by, 0), x.shape());
  eval(other);
  return other;
}

// A program whose inputs are either the same for all items, or a stack with a slice for each.
struct Batch {
  Batch(const RandomProgram& program, bool stacks_first) : program(program) {
    Draw draw(program.seed);
    for (const Tensor& x : program.inputs()) {
      is_stacked.push_back(inputs.empty() ? stacks_first : draw.chance(2));
      inputs.push_back(is_stacked.back() ? stack({x, rotated(x, 1), rotated(x, 2)}) : x);
    }
    eval(inputs);
  }

  Tensors stacks(const Tensors& all) const {
    Tensors some{arange(kItems)};
    for (size_t i = 0; i < all.size(); ++i) {
      if (is_stacked[i]) some.push_back(all[i]);
    }
    return some;
  }

  Tensors run(Tensors all, const Tensors& slices) const {
    auto next = slices.begin() + 1;
    for (size_t i = 0; i < all.size(); ++i) {
      if (is_stacked[i]) all[i] = *next++;
    }
    return program(all);
  }

  // The carry is the first input, and becomes the last result that is like it.
  std::pair<Tensor, Tensors> step(Tensors all, const Tensor& carry, const Tensors& slices) const {
    all[0] = carry;
    const Tensors results = run(all, slices);
    Tensor next = carry.ndim() == 0 ? carry : flip(carry, 0);
    for (const Tensor& y : results) {
      if (y.shape() == carry.shape() && y.dtype() == carry.dtype()) next = y;
    }
    return {next, results};
  }

  Tensors stack_each(const Tensors& all, const TreeFunction& f) const {
    std::vector<Tensors> columns;
    for (int item = 0; item < kItems; ++item) {
      const Tensors row = f(tree_map([&](const Tensor& x) { return x(item); }, stacks(all)));
      columns.resize(row.size());
      for (size_t i = 0; i < row.size(); ++i) columns[i].push_back(row[i]);
    }
    Tensors results;
    for (const Tensors& column : columns) results.push_back(stack(column));
    return results;
  }

  const RandomProgram& program;
  Tensors inputs;
  std::vector<bool> is_stacked;
};

// A transform may add up a gradient in another order than the ops written out do, and round at
// other points. So this allows some roundings of the coarsest dtype in the graph.
void expect_close(const Tensors& actual, const Tensors& model, const Tensors& cotangents) {
  double tolerance = 0;
  for (const ir::Value& value : frontend::capture(model).graph.values) {
    if (ir::is_float(value.dtype)) tolerance = std::max(tolerance, 16 * epsilon(value.dtype));
  }
  eval(actual, model);
  for (size_t i = 0; i < model.size(); ++i) {
    ASSERT_EQ(actual[i].shape(), model[i].shape());
    ASSERT_EQ(actual[i].dtype(), model[i].dtype());
    const Values found = values_of(actual[i]);
    const Values wanted = values_of(model[i]);
    double scale = 0;
    for (const Tensor& x : leaves(model[i], cotangents)) {
      for (const double each : values_of(x)) {
        if (std::isfinite(each)) scale = std::max(scale, std::abs(each));
      }
    }
    // Near the end of the range, one order of a sum may overflow where another does not.
    const bool may_overflow = std::isinf(rounded(2 * scale, model[i].dtype()));
    for (size_t at = 0; at < wanted.size(); ++at) {
      if (!std::isfinite(wanted[at]) || (may_overflow && std::isinf(found[at]))) continue;
      ASSERT_NEAR(found[at], wanted[at], tolerance * scale) << "Gradient " << i << " at " << at;
    }
  }
}

void expect_same(const TreeFunction& transformed, const TreeFunction& written,
                 const Tensors& inputs, const RandomProgram& program) {
  const auto seeded = [](const TreeFunction& f) {
    return [&f](const Tensors& x) {
      manual_seed(1);
      return f(x);
    };
  };
  const Tensors model = seeded(written)(inputs);
  expect_like(seeded(transformed)(inputs), model);
  if (program.setting.data == Data::hostile) return;

  Draw draw(program.seed, program.setting);
  Tensors cotangents;
  for (const Tensor& y : model) {
    cotangents.push_back(ir::is_float(y.dtype()) ? draw.input(y.shape(), y.dtype())
                                                 : zeros_like(y));
  }
  expect_close(vjp(seeded(transformed), inputs, cotangents).second,
               vjp(seeded(written), inputs, cotangents).second, cotangents);
}

void check_compile(const RandomProgram& program) {
  const auto compiled = compile([&](const Tensors& x) { return program(x); });
  for (const int call : {0, 1}) {
    const Tensors inputs =
        tree_map([&](const Tensor& x) { return rotated(x, call); }, program.inputs());
    manual_seed(call);
    const std::vector<std::string> plain = bytes_of(program(inputs));
    manual_seed(call);
    EXPECT_TRUE(bytes_of(compiled(inputs)) == plain) << "Call " << call << " has other bits.";
  }
}

void check_checkpoint(const RandomProgram& program) {
  const auto f = [&](const Tensors& x) { return program(x); };
  expect_same(checkpoint(f), f, program.inputs(), program);
}

void check_vmap(const RandomProgram& program) {
  const Batch batch(program, Draw(~program.seed).between(0, 3) > 0);
  const auto mapped = [&](const Tensors& all) {
    return vmap([&](const Tensors& slices) { return batch.run(all, slices); })(batch.stacks(all));
  };
  const auto written = [&](const Tensors& all) {
    return batch.stack_each(all, [&](const Tensors& slices) { return batch.run(all, slices); });
  };
  expect_same(mapped, written, batch.inputs, program);
  expect_fused_equals_unfused(mapped(batch.inputs));  // On a simulated GPU.
}

void check_scan(const RandomProgram& program) {
  const Batch batch(program, false);
  const LoopOptions options{.checkpoint_every = Draw(~program.seed).between(1, 2)};
  const auto scanned = [&](const Tensors& all) {
    const auto step = [&](const Tensor& carry, const Tensors& slices) {
      return batch.step(all, carry, slices);
    };
    const auto [last, ys] = scan(step, all[0], batch.stacks(all), options);
    return leaves(ys, last);
  };
  const auto written = [&](const Tensors& all) {
    Tensor carry = all[0];
    const Tensors ys = batch.stack_each(all, [&](const Tensors& slices) {
      Tensors row;
      std::tie(carry, row) = batch.step(all, carry, slices);
      return row;
    });
    return leaves(ys, carry);
  };
  expect_same(scanned, written, batch.inputs, program);
}

void check_programs(void (*check)(const RandomProgram&), int most_gradients) {
  expect_no_faults(first_seed(), program_count() / 8, [&](uint64_t seed) {
    RandomProgram program(seed);
    program.gradients = std::min(program.gradients, most_gradients);
    return shrunk_fault(program, check);
  });
}

TEST(RandomTransforms, CompileGivesTheSameBits) { check_programs(check_compile, 2); }

TEST(RandomTransforms, CheckpointChangesNothing) { check_programs(check_checkpoint, 1); }

TEST(RandomTransforms, VmapIsALoopOverItems) { check_programs(check_vmap, 1); }

TEST(RandomTransforms, ScanIsALoopWrittenOut) { check_programs(check_scan, 1); }

}  // namespace
}  // namespace lazyfuse::testing

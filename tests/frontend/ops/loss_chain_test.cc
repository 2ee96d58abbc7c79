// The main job: an activation, a pad and a loss, with the gradient, in one launch. The right values
// are worked out here in scalar C++, without the library's composites or derivative rules.
#include <algorithm>
#include <cmath>
#include <optional>

#include "ir/dtype.h"
#include "tests/support/expect.h"

namespace lazyfuse::testing {
namespace {

struct Curve {
  const char* name;
  Function op;
  double (*value)(double);
  double (*slope)(double);
};

double signum(double x) { return x > 0 ? 1 : x < 0 ? -1 : 0; }

const std::vector<Curve> kActivations{
    {"hardtanh", [](const Tensor& x) { return hardtanh(x, -1, 2); },
     [](double x) { return std::clamp(x, -1.0, 2.0); },
     [](double x) -> double { return x > -1 && x < 2; }},
    {"relu6", [](const Tensor& x) { return relu6(x); },
     [](double x) { return std::clamp(x, 0.0, 6.0); },
     [](double x) -> double { return x > 0 && x < 6; }},
    {"hardsigmoid", [](const Tensor& x) { return hardsigmoid(x); },
     [](double x) { return std::clamp(x + 3, 0.0, 6.0) / 6; },
     [](double x) { return std::abs(x) < 3 ? 1.0 / 6 : 0; }},
    {"hardswish", [](const Tensor& x) { return hardswish(x); },
     [](double x) { return x <= -3 ? -0.0 : x * std::clamp(x + 3, 0.0, 6.0) / 6; },
     [](double x) { return x <= -3  ? 0
                           : x >= 3 ? 1
                                    : (2 * x + 3) / 6; }},
    {"hardshrink", [](const Tensor& x) { return hardshrink(x); },
     [](double x) { return std::abs(x) <= 0.5 ? 0 : x; },
     [](double x) -> double { return std::abs(x) > 0.5; }},
};
const Curve& kHardswish = kActivations[3];

struct Loss {
  const char* name;
  Tensor (*op)(const Tensor&, const Tensor&, Reduction);
  double (*value)(double);
  double (*slope)(double);
};

const std::vector<Loss> kLosses{
    {"l1", [](const Tensor& x, const Tensor& t, Reduction r) { return l1_loss(x, t, {r}); },
     std::fabs, signum},
    {"mse", [](const Tensor& x, const Tensor& t, Reduction r) { return mse_loss(x, t, {r}); },
     [](double d) { return d * d; }, [](double d) { return 2 * d; }},
    {"huber",
     [](const Tensor& x, const Tensor& t, Reduction r) { return huber_loss(x, t, {2, r}); },
     [](double d) { return std::abs(d) <= 2 ? d * d / 2 : 2 * (std::abs(d) - 1); },
     [](double d) { return std::clamp(d, -2.0, 2.0); }},
    {"smooth_l1",
     [](const Tensor& x, const Tensor& t, Reduction r) { return smooth_l1_loss(x, t, {2, r}); },
     [](double d) { return std::abs(d) < 2 ? d * d / 4 : std::abs(d) - 1; },
     [](double d) { return std::abs(d) >= 2 ? signum(d) : d / 2; }},
};
const Loss& kHuber = kLosses[2];

constexpr std::array kModes{PadMode::constant, PadMode::replicate, PadMode::reflect,
                            PadMode::circular};

struct Padding {
  PadMode mode;
  Shape widths;  // Left, right, top, bottom.
  double fill = 0;
};

// The position that a padded cell copies, or nothing for a fill.
std::optional<int64_t> source(PadMode mode, int64_t cell, int64_t extent, int64_t before,
                              int64_t after) {
  const int64_t i = cell - before;
  const int64_t first = std::max<int64_t>(-before, 0);
  const int64_t kept = extent - first - std::max<int64_t>(-after, 0);
  switch (mode) {
    case PadMode::replicate: return std::clamp<int64_t>(i, 0, extent - 1);
    case PadMode::reflect: return i < extent ? std::abs(i) : 2 * (extent - 1) - i;
    case PadMode::circular: return first + (i - first + kept) % kept;
    default: return i >= 0 && i < extent ? std::optional(i) : std::nullopt;
  }
}

// Every kink of every activation, and values between them.
Values kinks_and_more(int64_t count) {
  const Values cycle{-3,  3,    0,     6,    -1,   2, 0.5,  -0.5, -4.25,
                     7.5, 1.25, -2.25, 0.25, -0.0, 4, -1.5, 2.75};
  Values values;
  for (int64_t i = 0; i < count; ++i) values.push_back(cycle[i % cycle.size()]);
  return values;
}

// Checks one chain on `images` of shape [count, height, width], and returns its launches on a GPU.
int64_t expect_chain(const Curve& activation, const std::optional<Padding>& padding,
                     const Loss& loss, const Shape& shape, const Values& images) {
  const auto& [mode, widths, fill] = padding.value_or(Padding{PadMode::constant, {0, 0, 0, 0}});
  SCOPED_TRACE(::testing::Message() << activation.name << ", mode " << static_cast<int>(mode) << " "
                                    << widths << " of " << shape << ", " << loss.name);
  const Shape padded{shape[0], shape[1] + widths[2] + widths[3], shape[2] + widths[0] + widths[1]};
  const int64_t cells = padded[0] * padded[1] * padded[2];

  Values targets;
  double total = 0;
  Values gradient(images.size(), 0);
  for (int64_t cell = 0; cell < cells; ++cell) {
    const auto row = source(mode, cell / padded[2] % padded[1], shape[1], widths[2], widths[3]);
    const auto column = source(mode, cell % padded[2], shape[2], widths[0], widths[1]);
    const int64_t image = cell / padded[2] / padded[1];
    const int64_t from = row && column ? (image * shape[1] + *row) * shape[2] + *column : -1;
    const double y = from < 0 ? fill : activation.value(images[from]);
    // Where an activation is flat, these put the difference on each kink of the losses. They are
    // no value that it takes elsewhere but by rounding, which would make sign(d) a matter of luck.
    targets.push_back(std::array{0.0, 2.0, -2.0, 3.0, 0.3125}[cell % 5]);
    total += loss.value(y - targets.back());
    if (from >= 0) gradient[from] += loss.slope(y - targets.back()) / static_cast<double>(cells);
  }
  for (size_t i = 0; i < images.size(); ++i) {
    const double factor = activation.slope(images[i]);
    gradient[i] = factor == 0 ? 0 : gradient[i] * factor;
  }

  const Tensor target = from_data(targets, padded, {.dtype = float32});
  const auto [value, dx] = value_and_grad([&](const Tensor& x) {
    Tensor y = activation.op(x);
    if (padding) y = pad(y, padding->widths, padding->mode, padding->fill);
    return loss.op(y, target, Reduction::mean);
  })(from_data(images, shape, {.dtype = float32}));
  const int64_t count = gpu_launches({value, dx});
  const double each = 1 / static_cast<double>(std::max<int64_t>(cells, 1));
  expect_rows({{value, {total / static_cast<double>(cells)}, 2e-6, "loss"},
               {dx, gradient, 4e-6, "gradient", each}});
  return count;
}

int64_t expect_chain(const Padding& padding, const Shape& shape) {
  return expect_chain(kHardswish, padding, kHuber, shape,
                      kinks_and_more(shape[0] * shape[1] * shape[2]));
}

class EachActivation : public ::testing::TestWithParam<size_t> {};

INSTANTIATE_TEST_SUITE_P(LossChain, EachActivation, ::testing::Range<size_t>(0, 5),
                         [](const auto& each) { return kActivations[each.param].name; });

TEST_P(EachActivation, WithEachPadAndLossIsOneLaunch) {
  std::vector<std::optional<Padding>> paddings{std::nullopt};
  for (const PadMode mode : kModes) paddings.emplace_back(Padding{mode, {2, 1, 1, 3}});
  const Shape shape{2, 5, 9};
  Values with_nan = kinks_and_more(90);
  with_nan[0] = with_nan[22] = kNan;
  for (const std::optional<Padding>& padding : paddings) {
    for (const Loss& loss : kLosses) {
      const Curve& activation = kActivations[GetParam()];
      EXPECT_EQ(expect_chain(activation, padding, loss, shape, kinks_and_more(90)), 1);
      EXPECT_EQ(launches([&] { expect_chain(activation, padding, loss, shape, with_nan); }), 1);
    }
  }
}

TEST(LossChain, EachPieceMatchesItsFormulaInEveryFloatDtype) {
  Values points = kinks_and_more(17);
  points.insert(points.end(), {-2, kNan, kInf, -kInf});
  for (const DType dtype : kFloatDtypes) {
    SCOPED_TRACE(dtype);
    const Tensor x = vector_of(points, dtype);
    const Tensor dy = vector_of(Values(points.size(), -1.5), dtype);
    std::vector<Row> rows;
    const auto add = [&](const char* name, const Function& f, auto value_at, auto slope_at) {
      const auto [y, dx] = vjp(f, x, dy);
      rows.push_back({y, {}, 2 * epsilon(dtype), name, 0});
      for (const double point : points) rows.back().expected.push_back(value_at(point));
      rows.push_back({dx, {}, 2 * epsilon(dtype), std::string("gradient of ") + name, 0});
      for (const double point : points) rows.back().expected.push_back(-1.5 * slope_at(point));
    };
    for (const Curve& each : kActivations) add(each.name, each.op, each.value, each.slope);
    for (const Loss& loss : kLosses) {
      add(
          loss.name, [&](const Tensor& v) { return loss.op(v, zeros_like(v), Reduction::none); },
          loss.value, loss.slope);
      // The target's gradient is the input's, negated.
      add(
          loss.name, [&](const Tensor& v) { return loss.op(zeros_like(v), v, Reduction::none); },
          [&](double t) { return loss.value(-t); }, [&](double t) { return -loss.slope(-t); });
    }
    add(
        "smooth_l1 with beta 0",
        [](const Tensor& v) { return smooth_l1_loss(v, zeros_like(v), {0, Reduction::none}); },
        kLosses[0].value, signum);
    expect_rows(rows);
  }
}

TEST(LossChain, ThatAUserWritesOutIsOneLaunch) {
  const Curve activation{
      "a bump",
      [](const Tensor& x) { return where(x > 0, x * x / 4, x / (1 - x * 2 + x * x * 2)); },
      [](double x) { return x > 0 ? x * x / 4 : x / (1 - 2 * x + 2 * x * x); },
      [](double x) {
        return x > 0 ? x / 2 : (1 - 2 * x * x) / std::pow(1 - 2 * x + 2 * x * x, 2);
      }};
  const Loss loss{
      "Charbonnier",
      [](const Tensor& x, const Tensor& t, Reduction) { return mean(sqrt(square(x - t) + 0.25)); },
      [](double d) { return std::hypot(d, 0.5); }, [](double d) { return d / std::hypot(d, 0.5); }};
  for (const PadMode mode : kModes) {
    EXPECT_EQ(
        expect_chain(activation, Padding{mode, {2, 1, 1, 3}}, loss, {2, 5, 9}, kinks_and_more(90)),
        1);
  }
}

TEST(LossChain, HoldsForAnyFillAndWidths) {
  expect_chain({PadMode::constant, {2, 1, 0, 3}, -2.5}, {2, 5, 9});
  for (const PadMode mode : kModes) {
    expect_chain({mode, {-2, -1, -1, 0}}, {2, 5, 9});
    expect_chain({mode, {-3, 2, 2, -1}}, {2, 5, 9});
  }
  expect_chain({PadMode::constant, {-9, 3, 1, 1}, 1}, {2, 5, 9});
  expect_chain({PadMode::replicate, {-9, 3, 1, 1}}, {2, 5, 9});
}

TEST(LossChain, HoldsForTheLargestWidths) {
  expect_chain({PadMode::reflect, {8, 8, 4, 4}}, {2, 5, 9});
  expect_chain({PadMode::circular, {9, 9, 5, 5}}, {2, 5, 9});
  expect_chain({PadMode::constant, {300, 1, 0, 70}, 1}, {1, 2, 3});
  expect_chain({PadMode::replicate, {300, 1, 0, 70}}, {1, 2, 3});
}

TEST(LossChain, HoldsForDimsOfOneAndEmptyTensors) {
  for (const PadMode mode : kModes) {
    const int64_t width = mode == PadMode::reflect ? 0 : 1;
    expect_chain({mode, {width, width, width, 0}}, {1, 1, 1});
    expect_chain({mode, {width, 0, 2, 1}}, {2, 5, 1});
    expect_chain({mode, {2, 1, width, width}}, {2, 1, 9});
    expect_chain({mode, {1, 1, 1, 1}}, {0, 5, 9});
    expect_chain({mode, {-4, -5, 1, 1}}, {2, 5, 9});
  }
  expect_chain({PadMode::constant, {1, 2, 1, 1}, 1.5}, {2, 5, 0});
}

TEST(TileMaps, AnyChainIsOneLaunch) {
  for (const DType dtype : {float32, float16, bfloat16}) {
    SCOPED_TRACE(dtype);
    const Tensor x = noise({6, 21}, dtype, 1);
    const Tensor other = noise({6, 21}, dtype, 2, 1, 2);
    const Tensor per_row = noise({6}, dtype, 3, 1, 2);
    const Tensor per_column = noise({21}, dtype, 4, 1, 2);
    const Tensor rows = per_row(Slice{}, newaxis);

    Tensor y = exp((x - rows) / 8) * per_column;
    y = log2(abs(y + other) / rows + 1) - per_column;
    y = exp2(minimum(relu(y * other + 2), other)) / per_column + rows;
    y = log(clone(y) * rows + per_column) / other - other;
    y = maximum(minimum(y, full_like(y, kInf)), full_like(y, -kInf)) + zeros_like(y) * ones_like(y);
    y = maximum(minimum(y * 3 - 1, 2), expand(per_column, {6, 21}) - expand(rows, {6, 21}));
    y = maximum(y, -0.25);
    EXPECT_EQ(y.dtype(), dtype);
    EXPECT_EQ(gpu_launches({y}), 1);
    expect_fused_equals_unfused({y});
    EXPECT_EQ(launches([&] { expect_correct({y}); }), 1);
  }
}

int64_t compilations(const std::function<void()>& work) {
  const int64_t before = stats().kernels_compiled;
  work();
  return stats().kernels_compiled - before;
}

TEST(Recompiling, NewNumbersCompileNothing) {
  const Tensor x = noise({4, 24});
  const auto run = [&](double k) {
    Generator generator(static_cast<uint64_t>(k * 100));
    eval(value_and_grad([&](const Tensor& v) {
      const Tensor y = dropout(hardtanh(v * k + k, -k, k), k / 8, {.generator = &generator});
      const Tensor z = pad(leaky_relu(pow(abs(y) + 1, k), k), {4, 4}, PadMode::constant, k);
      return huber_loss(z, full_like(z, k), {.delta = k + 1}) +
             smooth_l1_loss(z, hardshrink(z, k), {.beta = k});
    })(x));
  };
  run(0.75);
  EXPECT_EQ(compilations([&] {
              for (const double k : {0.0, 0.5, 1.0, 2.0, 8.0}) run(k);
            }),
            0);
}

TEST(Recompiling, AHundredRowLengthsTakeAtMostEightVariants) {
  const auto sweep = [] {
    int64_t length = 0;
    for (int i = 0; i < 100; ++i) {
      length = std::max<int64_t>(length + 1, std::llround(std::pow(1e6, i / 99.0)));
      SCOPED_TRACE(length);
      const Tensor x = from_data(std::vector<float>(3 * length, 5), {3, length});
      const Tensor target = from_data(std::vector<float>(7 * (length + 4), 1), {7, length + 4});
      const auto [value, dx] = value_and_grad([&](const Tensor& v) {
        return smooth_l1_loss(pad(hardswish(v), {2, 2, 2, 2}, PadMode::replicate), target);
      })(x);
      EXPECT_NEAR(value.item<double>(), 3.5, 1e-5);
      const double corner = length == 1 ? 15 : 9;  // The cells that copy it.
      EXPECT_NEAR(dx.to_vector<float>().back() * static_cast<double>(target.numel()), corner, 1e-4);
    }
  };
  EXPECT_LE(compilations(sweep), 8);
}

}  // namespace
}  // namespace lazyfuse::testing

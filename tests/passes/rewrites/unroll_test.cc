// Short axes in registers: the results, and the kernels that this saves.
#include <gmock/gmock.h>

#include "frontend/settings.h"
#include "tests/support/expect.h"
#include "tests/support/inputs.h"
#include "tests/support/simulator.h"

namespace lazyfuse::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

constexpr ReduceOptions kKeep{.keepdim = true};
constexpr int64_t kManyRows = 40000;  // An H100 unrolls from about so many elements on.

using Program = std::function<Tensors(int64_t rows)>;

std::string plan_on(const char* target, const Program& program) {
  const frontend::FusionScope fused(true);
  return explain(program(kManyRows), {.target = target}).text();
}

// With rows that fill vectors and with rows that do not. A simulated GPU with one multiprocessor
// unrolls small tensors too.
void expect_right(const Program& program) {
  ir::Target small = kSimulatedGpu;
  small.multiprocessors = 1;
  for (const int64_t ragged : {0, 1}) {
    expect_fused_equals_unfused(program(256 + 45 * ragged), small);
    const Tensors on_device = program((default_device().is_cuda() ? 17024 : 2112) + ragged);
    expect_like(on_device, on_device);
  }
}

void expect_right_in(int kernels, const Program& program) {
  expect_right(program);
  for (const char* target : {"sm_90", "cpu"}) {
    const std::string plan = plan_on(target, program);
    EXPECT_TRUE(plan.starts_with(std::to_string(kernels) + " kernel")) << plan;
  }
}

TEST(Unroll, AGateAndItsGradientTakeOneVisit) {
  for (const int64_t pieces : {2, 3}) {
    expect_right_in(1, [&](int64_t rows) {
      const auto gate = [](const Tensors& x) {
        const Tensors parts = split(x[0], 16, 1);
        return silu(parts[0]) * parts.back();
      };
      return with_vjp(gate, {normals({rows, 16 * pieces}, bfloat16)});
    });
  }
}

TEST(Unroll, ARotationIsOneKernelWithoutBranchesHoweverItIsSpelled) {
  const std::vector<Expression> spellings{
      [](const Tensors& x) {
        const Tensors half = split(x[0], 8, 1);
        return cat({half[0] * 0.6 - half[1] * 0.8, half[0] * 0.8 + half[1] * 0.6}, 1);
      },
      [](const Tensors& x) {
        const Tensors half = split(x[0], 8, 1);
        return x[0] * 0.6 + cat({-half[1], half[0]}, 1) * 0.8;
      },
      [](const Tensors& x) {
        const Tensor even = x[0](Slice{}, Slice{0, 16, 2});
        const Tensor odd = x[0](Slice{}, Slice{1, 16, 2});
        return flatten(stack({even * 0.6 - odd * 0.8, even * 0.8 + odd * 0.6}, 2), 1).to(float16);
      },
  };
  for (const Expression& rotate : spellings) {
    const Program program = [&](int64_t rows) { return with_vjp(rotate, {normals({rows, 16})}); };
    expect_right_in(1, program);
    EXPECT_THAT(plan_on("sm_90", program), Not(HasSubstr("concat")));
  }
}

TEST(Unroll, EachOperandOfALongCatIsComputedOnce) {
  for (const auto& [width, octaves] : {std::pair{3, 4}, {3, 10}, {2, 12}, {8, 9}}) {
    const auto encoded = [&](int64_t rows) {
      Tensors parts{normals({rows, width})};
      for (int octave = 1; octave <= octaves; ++octave) {
        parts.push_back(abs(parts[0] * octave));
        parts.push_back(parts.back() - parts[0] * parts[0]);
      }
      return cat(parts, 1);
    };
    const Program program = [&](int64_t rows) { return Tensors{encoded(rows)}; };
    expect_right(program);
    const Program layer = [&](int64_t rows) {
      return Tensors{matmul(sin(encoded(rows) * 2), normals({width * (2 * octaves + 1), 16}))};
    };
    for (const char* target : {"sm_90", "cpu"}) {
      EXPECT_THAT(plan_on(target, program), Not(HasSubstr("concat")));
      EXPECT_THAT(plan_on(target, layer), Not(HasSubstr("concat")));
    }
  }
}

TEST(Unroll, ACpuWalksSmallImagesWholeUnderABroadcast) {
  const Program scaled = [](int64_t rows) {
    return Tensors{normals({rows / 16, 3, 7, 7}) * normals({3, 1, 1})};
  };
  EXPECT_THAT(plan_on("cpu", scaled), Not(HasSubstr("assemble")));
  expect_right(scaled);
}

TEST(Unroll, ASumOverXyzNestsInASumOverPairs) {
  for (const int64_t dims : {2, 3, 4}) {
    expect_right_in(1, [&](int64_t rows) {
      const Tensor apart =
          normals({40, dims})(newaxis) - normals({rows / 8, dims})(Slice{}, newaxis);
      return Tensors{sum(apart / (sum(apart * apart, 2, kKeep) + 1), 1)};
    });
  }
}

TEST(Unroll, ASumAlongRaysKeepsItsColoursInRegisters) {
  const auto blend = [](int64_t rays) {
    return Tensors{sum(normals({rays / 4, 40, 1}) * normals({rays / 4, 40, 3}), 1)};
  };
  expect_right(blend);
  EXPECT_THAT(plan_on("sm_90", blend), Not(HasSubstr("column over")));
}

TEST(Unroll, VectorsAndSmallMatricesStayInRegisters) {
  expect_right_in(1, [](int64_t rows) {
    const Tensor moved = matmul(normals({rows, 3}), normals({3, 3}));
    const Tensor unit = moved / sqrt(sum(square(moved), 1, kKeep));
    return Tensors{stack({unit(Slice{}, 1), -unit(Slice{}, 0)}, 1), unit};
  });
  expect_right_in(1, [](int64_t rows) {
    return Tensors{matmul(normals({rows, 3, 3}), normals({rows, 3, 3}))};
  });
}

TEST(Unroll, ShortRowsOfEveryLength) {
  for (int64_t length = 2; length <= 13; ++length) {
    SCOPED_TRACE(length);
    expect_right([&](int64_t rows) {
      const Tensor x = normals({rows, length});
      return Tensors{x - amax(x, 1, kKeep), argmin(x, 1), sum(x, 0), x * normals({length})};
    });
    const Program classes = [&](int64_t rows) {
      return with_vjp([](const Tensors& x) { return softmax(x[0]); }, {normals({rows, length})});
    };
    EXPECT_TRUE(plan_on("cpu", classes).starts_with("1 kernel")) << plan_on("cpu", classes);
  }
}

TEST(Unroll, AShortSumOfNegativeZerosIsZero) {
  const Tensor zeros_below = full({kManyRows, 3}, -0.0);
  eval(zeros_below);
  EXPECT_FALSE(std::signbit(values_of(sum(zeros_below, 1)).back()));
}

TEST(Unroll, PoolsAndTheirGradients) {
  for (const auto& [size, stride, padding] :
       {std::tuple{3, 2, 1}, {2, 2, 0}, {3, 1, 1}, {4, 3, 1}}) {
    const PoolOptions options{.stride = {stride}, .padding = {padding}};
    expect_right([&](int64_t rows) {
      const Tensor x = normals({rows / 100, 12, 42 + rows % 2});
      const Tensors most =
          with_vjp([&](const Tensors& a) { return max_pool2d(relu(a[0]), {size}, options); }, {x});
      const Tensors mean =
          with_vjp([&](const Tensors& a) { return avg_pool2d(a[0], {size}, options); }, {x});
      return leaves(most, mean);
    });
  }
}

// Few different keys make ties, which must keep their order.
TEST(Unroll, ANetworkSortsShortRowsOfEveryLength) {
  for (int64_t length = 2; length <= 17; ++length) {
    SCOPED_TRACE(length);
    expect_right([&](int64_t rows) {
      const auto [values, positions] =
          sort(choices({rows, length}, 5, length % 2 == 0 ? int8 : int32));
      const auto [best, where] = topk(normals({length, rows}), 2, {.dim = 0});
      return Tensors{values, positions, best, where};
    });
  }
}

TEST(Unroll, AMedianFilterIsOneMap) {
  for (const int64_t size : {3, 5}) {
    const Program median = [&](int64_t rows) {
      const Tensor windows =
          unfold(unfold(choices({rows / 16, 36}, 256, uint8), 0, size, 1), 1, size, 1);
      return Tensors{sort(flatten(windows, 2)).values(ellipsis, size * size / 2)};
    };
    expect_right_in(1, median);
    EXPECT_THAT(plan_on("sm_90", median), HasSubstr("kernel 1: map_"));
  }
}

TEST(Unroll, ABadIndexInAPieceIsReported) {
  const Tensor index = slice_assign(choices({kManyRows}, 50), {kManyRows - 1}, 50);
  eval(index);
  const Tensor points = normals({50, 3})(index);
  EXPECT_THROW(cat({points(Slice{}, Slice{2}), points(Slice{}, Slice{0, 1})}, 1).to_vector<float>(),
               IndexError);
}

TEST(Unroll, DistancesToATableAreNotStored) {
  for (const int64_t features : {5, 16}) {
    const auto distances = [](const Tensors& x) {
      return sum(square(x[0](Slice{}, newaxis) - x[1]), 2);
    };
    const Program program = [&](int64_t rows) {
      return with_vjp([&](const Tensors& x) { return logsumexp(-distances(x), 1); },
                      {normals({rows / 8, features}), normals({24, features})});
    };
    expect_right(program);
    for (const char* target : {"sm_90", "cpu"}) {
      const Tensor nearest =
          argmin(distances({normals({1 << 18, features}), normals({24, features})}), 1);
      const Report report = explain({nearest}, {.target = target});
      // The first turns the table around, so that a vector takes neighbouring entries.
      ASSERT_EQ(report.kernels.size(), 2) << report;
      EXPECT_EQ(report.kernels[0].bytes_written, 24 * features * 4);
    }
  }
}

TEST(Unroll, AFewOfTheLargestAreFoundInTheKernelOfTheirRows) {
  for (const int64_t count : {1, 3, 16}) {
    expect_right_in(
        1, [&](int64_t rows) { return Tensors{topk(abs(normals({rows, 33})), count).indices}; });
  }
}

TEST(Unroll, AFewOfTheLeastKeepTheOrderOfTies) {
  const Values edges{0.0, -0.0, 1, 1, -1, kInf, -kInf, kNan, kNan, 255, -128};
  for (const DType dtype : {float32, bfloat16, int32, uint8, float64}) {
    for (const bool largest : {false, true}) {
      expect_right([&](int64_t rows) {
        const Tensor keys = vector_of(edges)(choices({rows / 8, 20}, std::ssize(edges))).to(dtype);
        return leaves(topk(keys, 9, {.largest = largest}),
                      topk(transpose(keys), 2, {.dim = 0, .largest = largest}));
      });
    }
  }
}

TEST(Unroll, ManyTinyMatricesTakeNoTiles) {
  const Program program = [](int64_t rows) {
    return with_vjp([](const Tensors& x) { return matmul(x[0], x[1]); },
                    {normals({256 + rows % 2, 8, 7}), normals({256 + rows % 2, 7, 9})});
  };
  expect_right(program);
  EXPECT_THAT(plan_on("sm_90", program), Not(HasSubstr("matmul over")));
}

TEST(Unroll, AWideFilterOfEachChannelReadsItsBorderFromMemory) {
  const auto filtered = [](int64_t window) -> Program {
    return [window](int64_t rows) {
      const auto depthwise = [&](const Tensors& x) {
        return conv2d(x[0], x[1], {.padding = window / 2, .groups = 2});
      };
      return with_vjp(depthwise,
                      {normals({rows / 256, 2, 12, 12}), normals({2, 1, window, window})});
    };
  };
  expect_right(filtered(7));
  EXPECT_THAT(plan_on("sm_90", filtered(7)), HasSubstr(": map_pad\n"));
  EXPECT_THAT(plan_on("sm_90", filtered(7)), HasSubstr(": row_unfold"))
      << "The filters' gradient walks along the pixels.";
  EXPECT_THAT(plan_on("sm_90", filtered(3)), Not(HasSubstr(": map_pad\n")));
}

TEST(Unroll, AWideFilterTakesAllItsTapsFromAStagedImage) {
  const Tensor images = randn({8, 3, 1024, 1024});
  const Tensor filters = randn({3, 1, 5, 5});
  eval(images, filters);
  const Report report =
      explain({conv2d(images, filters, {.padding = 2, .groups = 3})}, {.target = "sm_90"});
  ASSERT_EQ(report.kernels.size(), 1);
  EXPECT_EQ(report.kernels[0].name, "stencil_pad_unfold_mul_add");
  EXPECT_THAT(report.text(), ::testing::ContainsRegex("in tiles of [0-9]+ by [0-9]+ by [0-9]+"));
}

TEST(Unroll, TheMedianOfAStackOfImagesIsOneMap) {
  expect_right_in(1, [](int64_t rows) {
    return Tensors{sort(normals({25, rows / 4}), {.dim = 0}).values(12)};
  });
}

TEST(Unroll, AScatterOfAFewValuesInEachLineIsAMap) {
  for (const Combine combine : {Combine::assign, Combine::add, Combine::mul, Combine::max}) {
    expect_right_in(1, [&](int64_t rows) {
      const Tensor gates = normals({rows / 4, 40}) * 2;
      return Tensors{
          scatter(gates, 1, choices({rows / 4, 3}, 5) - 2, normals({rows / 4, 3}), combine)};
    });
  }
  const Tensor outside = scatter(zeros({kManyRows, 8}), 1, choices({kManyRows, 2}, 9), 1);
  EXPECT_THROW(sum(outside).item<float>(), Error);
}

TEST(Unroll, AScatterIntoLongStoredLinesTouchesOnlyItsBins) {
  const std::string plan = plan_on("sm_90", [](int64_t rows) {
    return Tensors{scatter(normals({rows, 100}), 1, choices({rows, 1}, 100), 1)};
  });
  EXPECT_THAT(plan, HasSubstr("scatter over"));
}

}  // namespace
}  // namespace lazyfuse::testing

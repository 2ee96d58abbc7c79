// Every schedule of every kernel shape, against the oracle.
#include <absl/strings/str_split.h>
#include <gmock/gmock.h>

#include "codegen/lower.h"
#include "frontend/eval/capture.h"
#include "frontend/inspect/explanation.h"
#include "ir/kernel/pressure.h"
#include "ir/shape.h"
#include "passes/pipeline.h"
#include "tests/support/check.h"
#include "tests/support/inputs.h"

namespace lazyfuse::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

TEST(MapKernel, RowsOfEveryLengthAndAlignment) {
  for (const int64_t length : {1, 2, 3, 7, 15, 16, 17, 33, 64, 67, 1030}) {
    for (const DType dtype : {uint8, float16, float32, float64}) {
      SCOPED_TRACE(::testing::Message() << dtype << " rows of " << length);
      const Tensor x = choices({5, length}, 9, dtype);
      const Tensor y = x * choices({5, 1}, 9, dtype) + choices({length}, 9, dtype);
      expect_correct({y, sum(y)});
    }
  }
}

TEST(MapKernel, PadsAndTheirFolds) {
  for (const PadMode mode :
       {PadMode::constant, PadMode::replicate, PadMode::reflect, PadMode::circular}) {
    for (const int64_t length : {4, 18, 40, 301}) {
      SCOPED_TRACE(::testing::Message() << "mode " << static_cast<int>(mode) << ", " << length);
      for (const Shape& widths :
           {Shape{3, 2, 1, 3}, Shape{-1, 3, 2, -2}, Shape{0, 0, 2, 0, 1, 1}}) {
        expect_correct(with_vjp([&](const Tensors& a) { return pad(a[0], widths, mode); },
                                {normals({2, 5, length})}));
      }
    }
  }
}

TEST(MapKernel, AWideReplicatedBorderIsReduced) {
  for (const Shape& widths : {Shape{3000, 1}, Shape{40, 50, 60, -1}, Shape{2000, -4}}) {
    const Tensors all = with_vjp(
        [&](const Tensors& a) { return pad(a[0], widths, PadMode::replicate); }, {normals({3, 5})});
    EXPECT_NE(explain(all).text().find("reduce"), std::string::npos);
    expect_correct(all);
  }
}

TEST(MapKernel, VectorsThatAreOneElementOff) {
  for (const DType dtype : {float32, int64}) {
    for (const int64_t length : {32, 33, 36, 1028}) {
      SCOPED_TRACE(::testing::Message() << dtype << " rows of " << length);
      const Tensor x = choices({3, length}, 99, dtype);
      const Tensor line = flatten(x);
      expect_correct({roll(x, 1, 1) * 3 + x + roll(x, -1, 1) * 5});
      expect_correct({line(Slice{1}) * 3 + line(Slice{0, -1})});
      expect_correct({line(Slice{3}) + 1});
    }
  }
}

TEST(MapKernel, SmallPatchesThatTakeWork) {
  for (const Slice rows : {Slice{0, 1}, Slice{9, 11}, Slice{19, 20}}) {
    const Tensor x = normals({20, 40});
    const auto f = [&](const Tensors& a) {
      const Tensor patched = slice_assign(a[0], {rows}, square(a[0](rows)) + 1);
      return roll(patched, 1, 0) * patched + sum(square(patched(2)));
    };
    expect_correct(with_vjp(f, {x}));
  }
}

TEST(MapKernel, NarrowLanesUnderABorderAreChosenByWholeWords) {
  for (const DType dtype : {int8, uint8, int16, float16, bfloat16}) {
    SCOPED_TRACE(::testing::Message() << dtype);
    const Tensor padded = pad(choices({6, 256}, 200, dtype), {0, 0, 1, 1}, PadMode::constant, 7);
    const Tensor y = narrow(padded, 0, 0, 6).to(float32) + narrow(padded, 0, 2, 6);
    const std::string ptx = explain({y.to(dtype)}, {.target = "sm_90"}).ptx();
    // The scalar loop has one such choice for each border.
    EXPECT_LE(std::vector<std::string>(absl::StrSplit(ptx, "selp.b16")).size() - 1, 2);
    expect_correct({y.to(dtype)});
  }
}

TEST(MapKernel, TotalsOverManyBlocks) {
  const Tensor x = normals({100003});
  expect_correct({sum(x), amax(x), sum(x > 0), mean(x * x) + amin(x)});
}

TEST(TransposeKernel, TilesOfEveryShape) {
  for (const Shape& shape : {Shape{128, 64}, Shape{67, 131}, Shape{2000, 3}, Shape{16, 600},
                             Shape{3, 72, 40}, Shape{261, 150}}) {
    for (const DType dtype : {uint8, bfloat16, float32, int64}) {
      SCOPED_TRACE(::testing::Message() << dtype << shape);
      const Tensor turned =
          transpose(choices(shape, 9, dtype) + flip(choices(shape, 9, dtype), -1));
      const Tensor y = turned * choices(turned.shape(), 9, dtype);
      EXPECT_NE(explain({y}, {.target = "sm_90"}).ptx().find("ld.shared"), std::string::npos);
      expect_correct({y, sum(y)});
    }
  }
  expect_correct({permute(normals({20, 3, 5, 24}), {3, 1, 2, 0})(Slice{1})});
}

TEST(TransposeKernel, IsNotForTilesThatWouldBeMostlyEmpty) {
  const Tensor pixels = choices({2, 40, 40, 3}, 256, uint8);
  const Tensor planes = permute(pixels(Slice{}, Slice{4, 36}, Slice{4, 36}), {0, 3, 1, 2});
  for (const Tensor& y : {planes / 255.0, transpose(normals({9, 16, 24}, bfloat16)) * 2}) {
    EXPECT_THAT(explain({y}, {.target = "sm_90"}).ptx(), Not(HasSubstr("ld.shared")));
    expect_correct({y});
  }
  expect_correct({transpose(normals({3, 500, 4})) + 1});
}

TEST(RowKernel, RowsOfRunsThatHoldNoWholeVectors) {
  for (const Shape& shape : {Shape{3, 5, 49}, Shape{2, 3, 197}, Shape{900, 2, 169}}) {
    for (const DType dtype : {uint8, bfloat16, float32, float64}) {
      SCOPED_TRACE(::testing::Message() << dtype << shape);
      const Tensor x = choices(shape, 200, dtype);
      const Tensor above = x - amin(x, {0, 2}, {.keepdim = true});
      expect_correct({above, sum(above.to(int32) * choices(shape, 9, int32), {0, 2})});
    }
  }
  const Tensor x = normals({4, 3, 7, 7});
  const Tensor weights = exp(x - amax(x, {0, 2, 3}, {.keepdim = true}));
  expect_correct({weights / sum(weights, {0, 2, 3}, {.keepdim = true})});
}

TEST(RowKernel, EverySchedule) {
  // Short rows, teams within a warp and across warps, registers, both caches, and streaming.
  for (const Shape& shape : {Shape{700, 2}, Shape{70, 7}, Shape{33, 16}, Shape{9, 131},
                             Shape{3, 1024}, Shape{3, 4099}, Shape{2, 8192}, Shape{2, 10001},
                             Shape{2, 30000}, Shape{2, 60001}, Shape{1, 500}, Shape{2, 70001}}) {
    SCOPED_TRACE(::testing::Message() << shape);
    const Tensor x = normals(shape);
    expect_correct({sum(x, 1)});
    const Tensor centred = x - amax(x, 1, {.keepdim = true});
    expect_correct({centred * sum(abs(centred), 1, {.keepdim = true}), sum(amin(x, 1))});
  }
}

TEST(RowKernel, KeepsCostlyResultsBetweenPasses) {
  for (const int64_t length : {9001, 20000, 40000}) {
    SCOPED_TRACE(length);
    const Tensor x = normals({2, length});
    const Tensor classes = choices({2}, length);
    expect_correct(with_grad([&](const Tensors& a) { return cross_entropy(a[0], classes); }, {x}));
    expect_correct({softmax(x.to(bfloat16) * 2)});

    // The input outlives two results, and a third is needed at another position.
    const auto total = [](const Tensor& each) { return amax(each, 1, {.keepdim = true}); };
    const Tensor first = tanh(x - total(x));
    const Tensor second = exp(first - total(first));
    expect_correct({second * total(second + flip(sin(x), 1)) + x});
  }
}

TEST(RowKernel, ComputesAnExponentialOnce) {
  const std::string ptx = explain({softmax(normals({2, 50000}))}, {.target = "sm_90"}).ptx();
  const std::vector<std::string> between_them = absl::StrSplit(ptx, "ex2.approx");
  EXPECT_EQ(between_them.size() - 1, 4);  // One for each lane.
  EXPECT_NE(ptx.find("cp.async"), std::string::npos);
}

TEST(ShortRowsKernel, TilesWithRaggedEnds) {
  for (const Shape& shape : {Shape{777, 3}, Shape{301, 37}, Shape{17, 19, 5}}) {
    for (const DType dtype : {uint8, bfloat16, float64}) {
      SCOPED_TRACE(::testing::Message() << dtype << shape);
      const Tensor x = choices(shape, 9, dtype);
      const Tensor y = amax(x, -1, {.keepdim = true}) - x + choices({shape[-1]}, 9, dtype);
      expect_correct({y, y > 4, amin(y * flip(x, 0), -1), amax(y)});
    }
  }
  const Tensor classes = choices({300}, 10);
  expect_correct(with_grad([&](const Tensors& a) { return cross_entropy(a[0], classes); },
                           {normals({300, 10})}));
}

TEST(RowKernel, ColumnSumsBesideRowReductions) {
  for (const Shape& shape : {Shape{300, 8}, Shape{257, 33}, Shape{260, 256}}) {
    for (const DType dtype : {float32, bfloat16}) {
      SCOPED_TRACE(::testing::Message() << dtype << shape);
      const Tensor x = normals(shape, dtype);
      const Tensor y = x - amax(x, 1, {.keepdim = true});
      const Tensors all{y, sum(y, 0), amax(x, 0)};
      EXPECT_EQ(gpu_launches(all), 2);
      expect_correct(all);
    }
  }
}

TEST(RowKernel, ManyColumnSumsGetMoreRegisters) {
  const auto ptx_with = [](int sums) {
    const Tensor x = normals({260, 768});
    const Tensor y = x - amax(x, 1, {.keepdim = true});
    Tensors all{y};
    for (int i = 0; i < sums; ++i) all.push_back(sum(y * (i + 2), 0));
    return explain(all, {.target = "sm_90"}).ptx();
  };
  EXPECT_NE(ptx_with(2).find(".minnctapersm 4"), std::string::npos);
  EXPECT_NE(ptx_with(6).find(".minnctapersm 2"), std::string::npos);
}

TEST(ColumnKernel, EverySchedule) {
  for (const Shape& shape :
       {Shape{1, 2, 3000}, Shape{1, 40, 36}, Shape{1, 30000, 3}, Shape{1, 700, 70}, Shape{5, 9, 7},
        Shape{4, 300, 16}, Shape{900, 3, 2}}) {
    SCOPED_TRACE(::testing::Message() << shape);
    const Tensor x = normals(shape);
    expect_correct({sum(x, 1), x * 2, sum(x)});
    expect_correct({x - amax(x, 1, {.keepdim = true})});
  }
}

ir::Launch only_launch_on_h100(const Tensors& all) {
  const ir::Target h100 = inspect::named_target("sm_90");
  const ir::Plan plan = passes::make_plan(frontend::capture(all).graph, h100);
  EXPECT_EQ(plan.groups.size(), 1);
  return codegen::lower(plan, plan.groups.back(), h100);
}

TEST(ColumnKernel, ABlockWalksNoMoreThanTheCachesKeepForItsNextPass) {
  const Tensor x = stored(zeros({16, 64, 256, 128}));
  EXPECT_LE(x.numel() * 4 / only_launch_on_h100({softmax(x, 1)}).blocks, 40 << 10);
  EXPECT_GT(x.numel() * 4 / only_launch_on_h100({sum(x, 1)}).blocks, 40 << 10);
  for (const DType dtype : {bfloat16, float32}) {
    expect_correct(with_vjp([](const Tensors& a) { return softmax(a[0], 1); },
                            {normals({2, 21, 1200}, dtype)}));
  }
}

TEST(CrowdedThreads, TakeFewerLanes) {
  const auto programs = [](int64_t rows) {
    const Tensor x = choices({rows, 8, 296}, 4, bfloat16);
    Tensors matches;
    for (int shift = 0; shift < 24; ++shift) {
      matches.push_back(sum(narrow(x, 2, 0, 272) * narrow(x, 2, shift, 272), 1));
    }
    const Tensor cells = choices({rows, 2048}, 2, uint8);
    const Tensor columns = cells + roll(cells, 1, 0) + roll(cells, -1, 0);
    const Tensor near = columns + roll(columns, 1, 1) + roll(columns, -1, 1) - cells;
    return std::array{matches, Tensors{((near == 3) | ((cells == 1) & (near == 2))).to(uint8)}};
  };
  for (const Tensors& all : programs(24)) expect_correct(all);
  for (const Tensors& all : programs(200)) {
    EXPECT_LE(ir::register_pressure(only_launch_on_h100(all).kernel), 128);
  }
}

TEST(Reductions, FitTheSharedMemoryOfTheSmallestGpu) {
  const Tensor bytes = choices({128, 8192}, 9, uint8);
  Tensor above = bytes;
  for (int pass = 0; pass < 3; ++pass) above = bytes > sum(above, 0, {.keepdim = true});
  const Tensor tall = choices({1024, 8192}, 9, uint8);
  const Tensor row = normals({2, 6500}, float64);
  Tensor centred = row;
  for (int k = 0; k < 40; ++k) centred -= sum(row * k, 1, {.keepdim = true});

  const ir::Target sm_75 = inspect::named_target("sm_75");
  for (const Tensors& all : {Tensors{above}, {sum(tall, 0), sum(tall, 1)}, {centred}}) {
    const ir::Plan plan = passes::make_plan(frontend::capture(all).graph, sm_75);
    for (const ir::Group& group : plan.groups) {
      EXPECT_LE(ir::shared_bytes(codegen::lower(plan, group, sm_75).kernel), sm_75.shared_bytes);
    }
  }
}

TEST(Reductions, EverySetOfDims) {
  const Tensor x = choices({3, 4, 5, 8}, 100, int32);
  for (int mask = 1; mask < 16; ++mask) {
    std::vector<int> dims;
    for (int dim = 0; dim < 4; ++dim) {
      if ((mask >> dim & 1) != 0) dims.push_back(dim);
    }
    expect_correct({x - amax(x, dims, {.keepdim = true}), sum(x, dims)});
  }
}

}  // namespace
}  // namespace lazyfuse::testing

// Maps that take a few items through all their stages: the results, and where the planner chooses
// that.
#include <gmock/gmock.h>

#include <array>
#include <cmath>
#include <complex>
#include <numbers>

#include "frontend/settings.h"
#include "tests/support/expect.h"
#include "tests/support/inputs.h"
#include "tests/support/simulator.h"
#include "tests/support/targets.h"

namespace lazyfuse::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

using Program = std::function<Tensors(const Tensor& x)>;

// With a last tile that is ragged, in the simulator and at a size that the device in use stages.
void expect_batched(int64_t length, DType dtype, const Program& program) {
  const Tensors small = program(noise({65536 / length + 3, length}, dtype));
  EXPECT_GT(count_kernels(ir::KernelShape::batch, small, kTinyGpu), 0);
  expect_fused_equals_unfused(small, kTinyGpu);

  const int64_t elements = default_device().is_cuda() ? 1 << 25 : 1 << 20;
  manual_seed(1);
  const Tensor large = randn({elements / length + 3, length}).to(dtype);
  eval(large);
  const auto bytes_with_fusion = [&](bool fuse) {
    const frontend::FusionScope scope(fuse);
    return bytes_of(program(large));
  };
  EXPECT_TRUE(bytes_with_fusion(true) == bytes_with_fusion(false));
}

// Stockham's, of each row.
Tensors fourier(const Tensor& x) {
  const int64_t size = x.shape()[1];
  Tensor real = unsqueeze(x, 1);
  Tensor imaginary = zeros_like(real);
  for (int64_t done = 1; done < size; done *= 2) {
    const Tensor angle = unsqueeze(arange(done), 1).to(x.dtype()) * (-std::numbers::pi / done);
    const Tensors re = split(real, size / done / 2, 2);
    const Tensors im = split(imaginary, size / done / 2, 2);
    const Tensor turned_re = re[1] * cos(angle) - im[1] * sin(angle);
    const Tensor turned_im = re[1] * sin(angle) + im[1] * cos(angle);
    real = cat({re[0] + turned_re, re[0] - turned_re}, 1);
    imaginary = cat({im[0] + turned_im, im[0] - turned_im}, 1);
  }
  return {flatten(real, 1), flatten(imaginary, 1)};
}

Tensors hadamard_by_stacks(const Tensor& rows) {
  Tensor x = rows;
  for (int64_t half = 1; half < rows.shape()[1]; half *= 2) {
    const Tensors halves = split(reshape(x, {rows.shape()[0], -1, 2 * half}), half, 2);
    x = flatten(stack({halves[0] + halves[1], halves[0] - halves[1]}, 2), 1);
  }
  return {x};
}

Tensors hadamard_by_steps(const Tensor& rows) {
  Tensor x = rows;
  for (int64_t half = 1; half < rows.shape()[1]; half *= 2) {
    const Tensor even = x(Slice{}, Slice{0, {}, 2});
    const Tensor odd = x(Slice{}, Slice{1, {}, 2});
    x = cat({even + odd, even - odd}, 1);
  }
  return {x};
}

// Each layer changes one half by the other, and then mixes them.
Tensor coupled(Tensor x, const Tensor& order) {
  for (int layer = 0; layer < 4; ++layer) {
    const Tensors halves = split(x, x.shape()[1] / 2, 1);
    x = gather(cat({halves[0], halves[1] - halves[0] * 0.5}, 1), 1, expand(order, x.shape()));
  }
  return x;
}

TEST(Batch, TakesAFourierTransform) {
  expect_batched(64, float32, fourier);
  expect_batched(32, float64, fourier);
}

// Each part of a long row can take some of the passes, but the last puts its pieces far apart.
TEST(Batch, KeepsNoPiecesThatLeaveTheirItem) {
  expect_fused_equals_unfused(fourier(noise({19, 2048})), kTinyGpu);
  const Tensor rows = randn({default_device().is_cuda() ? 4096 : 256, 4096});
  eval(rows);
  const Tensors spectrum = fourier(rows);
  const Tensor energy = sum(square(spectrum[0]) + square(spectrum[1]), 1) / sum(square(rows), 1);
  EXPECT_THAT(values_of(energy), ::testing::Each(::testing::DoubleNear(4096, 0.1)));
}

TEST(Batch, GivesTheSpectrumThatTheSumsDo) {
  constexpr int kSize = 128;
  manual_seed(2);
  const Tensor signals = randn({default_device().is_cuda() ? 200'001 : 5001, kSize});
  const Values last = values_of(signals(-1));
  const Tensors spectrum = fourier(signals);
  eval(spectrum);
  const Values real = values_of(spectrum[0](-1));
  const Values imaginary = values_of(spectrum[1](-1));
  for (int frequency = 0; frequency < kSize; ++frequency) {
    std::complex<double> sum;
    for (int time = 0; time < kSize; ++time) {
      sum += last[time] * std::polar(1.0, -2 * std::numbers::pi * frequency * time / kSize);
    }
    EXPECT_NEAR(real[frequency], sum.real(), 1e-4) << frequency;
    EXPECT_NEAR(imaginary[frequency], sum.imag(), 1e-4) << frequency;
  }
}

TEST(Batch, TakesAHadamardTransformHoweverItIsSpelled) {
  expect_batched(256, float32, hadamard_by_stacks);
  expect_batched(128, float32, hadamard_by_steps);
  expect_batched(128, int32, hadamard_by_steps);
}

TEST(Batch, StoresAnEarlierStageThatIsAskedFor) {
  expect_batched(64, float32, [](const Tensor& x) {
    const Tensor first = hadamard_by_steps(x)[0];
    return Tensors{first, hadamard_by_steps(first)[0] > 0};
  });
}

TEST(Batch, GathersWithinAnItem) {
  expect_batched(64, float32, [](const Tensor& x) {
    return Tensors{coupled(x, unsqueeze(arange(64) * 5 % 64, 0))};
  });
}

TEST(Batch, ReportsABadIndex) {
  const Tensor order = unsqueeze(arange(64) + 1, 0);
  EXPECT_THROW(coupled(normals({20'001, 64}), order).to_vector<float>(), IndexError);
}

TEST(Batch, IsChosenOnlyWhereItemsKeepToThemselves) {
  const frontend::FusionScope fused(true);
  const auto plan_of = [](const Tensors& results, const char* target) {
    return explain(results, {.target = target}).text();
  };
  const Tensor rows = randn({1 << 17, 128});
  eval(rows);
  for (const char* target : {"sm_90", "cpu"}) {
    EXPECT_THAT(plan_of(hadamard_by_steps(rows), target), HasSubstr("batch over")) << target;
    EXPECT_THAT(plan_of(hadamard_by_steps(reshape(rows, {4, -1})), target),
                Not(HasSubstr("batch over")))
        << target;
  }
}

// Each view uses the last one's index twice, so a walk that forgets what it has seen never ends.
TEST(Batch, IsPlannedThroughLongChainsOfViews) {
  const frontend::FusionScope fused(true);
  constexpr std::array kSides{2, 3, 5, 7, 6, 10, 15};
  Tensor x = normals({4096, 210});
  for (int round = 0; round < 2; ++round) {
    for (size_t view = 0; view < 24; ++view) {
      x = reshape(transpose(reshape(x, {4096, kSides[view % kSides.size()], -1})), {4096, 210});
    }
    x = sin(x) + 1;
  }
  EXPECT_LE(explain({x}, {.target = "cpu"}).kernels.size(), 2);
}

TEST(Batch, EndsWhereAStageReadsAnotherItem) {
  expect_batched(128, float32, [](const Tensor& x) {
    const Tensor first = hadamard_by_steps(x)[0];
    return hadamard_by_steps(first - roll(first, 1, 0));
  });
}

}  // namespace
}  // namespace lazyfuse::testing

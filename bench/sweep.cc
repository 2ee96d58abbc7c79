#include <absl/strings/str_cat.h>

#include "bench/workloads.h"
#include "ir/dtype.h"
#include "lazyfuse/lazyfuse.h"

namespace lazyfuse::bench {
namespace {

class Sweep {
 public:
  Sweep(std::vector<Workload>& cases, DType dtype, int64_t bytes)
      : cases_(cases), dtype_(dtype), count_(bytes / element_size(dtype) / 2 * 2 + 1) {}

  void add_maps() {
    add("flat", {{count_}, {count_}}, 3, [](const Tensors& in) { return in[0] * in[1] + 1; });
    add("offset", {{count_}, {count_}}, 3,
        [](const Tensors& in) { return in[0](Slice{1}) + in[1](Slice{0, -1}); });
    for (const int64_t length : kLengths) {
      const Shape shape = rows_of(length);
      add(absl::StrCat("broadcast_", length), {shape, {length}}, 2,
          [](const Tensors& in) { return in[0] * in[1]; });
    }
    for (const int64_t length : {3, 1021, 8192}) {
      add(absl::StrCat("transpose_", length), {rows_of(length)}, 2,
          [](const Tensors& in) { return transpose(in[0]); });
    }
  }

  void add_pads() {
    for (const auto& [name, mode] : kModes) {
      const int64_t side = mode == PadMode::replicate ? 61 : 509;
      const Shape shape{count_ / (side * side), side, side};
      const auto padded = [mode](const Tensor& x) { return pad(x, {1, 2, 2, 1}, mode); };
      add(absl::StrCat("pad_", name), {shape}, 2,
          [padded](const Tensors& in) { return padded(in[0]); });
      if (!ir::is_float(dtype_)) continue;
      add(absl::StrCat("unpad_", name), {{shape[0], side + 3, side + 3}}, 2,
          [=](const Tensors& in) {
            return vjp(padded, zeros(shape, {in[0].dtype(), in[0].device()}), in[0]).second;
          });
    }
  }

  void add_reductions() {
    for (const int64_t length : kLengths) {
      const Shape shape = rows_of(length);
      add(absl::StrCat("row_max_", length), {shape}, 1 + 1.0 / length,
          [](const Tensors& in) { return amax(in[0], 1); });
      add(absl::StrCat("column_max_", length), {shape}, 1,
          [](const Tensors& in) { return amax(in[0], 0); });
      // Only a row that fits on chip can be read once.
      add(absl::StrCat("centre_", length), {shape}, length < 50000 ? 2 : 3,
          [](const Tensors& in) { return amax(in[0], 1, {.keepdim = true}) - in[0]; });
    }
  }

 private:
  static constexpr std::array<int64_t, 4> kLengths{3, 37, 1021, 1000003};
  static constexpr std::array kModes{
      std::pair{"constant", PadMode::constant}, std::pair{"replicate", PadMode::replicate},
      std::pair{"reflect", PadMode::reflect}, std::pair{"circular", PadMode::circular}};

  Shape rows_of(int64_t length) const { return {count_ / length, length}; }

  // The job must move `passes` times the bytes of its first input.
  void add(const std::string& name, const std::vector<Shape>& shapes, double passes,
           const std::function<Tensor(const Tensors&)>& job) {
    double bytes = passes * element_size(dtype_);
    for (const int64_t extent : shapes[0]) bytes *= extent;
    const auto make_inputs = [shapes, dtype = dtype_] {
      Tensors inputs;
      for (const Shape& shape : shapes) inputs.push_back((rand(shape) * 100).to(dtype));
      return inputs;
    };
    cases_.push_back({absl::StrCat(name, "/", ir::name(dtype_)), static_cast<int64_t>(bytes),
                      make_inputs, [job](const Tensors& in) { return Tensors{job(in)}; }});
  }

  std::vector<Workload>& cases_;
  DType dtype_;
  int64_t count_;  // An odd number.
};

}  // namespace

std::vector<Workload> sweep(int64_t shrink) {
  std::vector<Workload> cases;
  for (const DType dtype : {uint8, bfloat16, float32, float64}) {
    Sweep sweep(cases, dtype, 256'000'000 / shrink);
    sweep.add_maps();
    sweep.add_pads();
    sweep.add_reductions();
  }
  return cases;
}

}  // namespace lazyfuse::bench

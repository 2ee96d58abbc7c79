// The choices that one step of a random program makes.
#pragma once

#include <functional>
#include <random>
#include <span>
#include <vector>

#include "ir/dtype.h"
#include "lazyfuse/lazyfuse.h"

namespace lazyfuse::testing {

// What a program's inputs hold.
enum class Data : uint8_t {
  small_integers,  // Whose sums are exact, so that the oracle allows no error.
  ordinary,
  hostile,  // With NaN, infinities, signed zeros, denormals and the ends of each range.
  absent,   // Nothing: the program is only planned and compiled.
};

// The inputs of a program, in the order of their drawing. A second recording gets the same ones
// again, or others in their place.
struct Inputs {
  std::vector<Tensor> tensors{};
  size_t next = 0;
};

// What all the steps of a program share.
struct Setting {
  Data data = Data::ordinary;
  int64_t large_elements = 0;  // If it is given, shapes have up to so many.
  Inputs* inputs = nullptr;
};

class Draw {
 public:
  explicit Draw(uint64_t seed, const Setting& setting = {}, std::span<const Tensor> pool = {})
      : engine_(seed), setting_(setting), pool_(pool) {}

  int64_t between(int64_t low, int64_t high);  // Both are included.
  bool chance(int one_in) { return between(1, one_in) == 1; }
  template <class T>
  T one_of(std::initializer_list<T> all) {
    return all.begin()[between(0, std::ssize(all) - 1)];
  }

  DType dtype();
  Shape shape();
  Shape shape_with_short_axes();
  Shape shape_of_grid();
  int64_t width();  // Of a new dim.
  int dim(const Tensor& x);
  std::vector<int> dims(const Tensor& x);
  std::vector<Index> slices(const Tensor& x);

  // Calls `use` with a C++ number of the dtype's kind.
  Tensor with_number(DType dtype, const auto& use) {
    return ir::is_float(dtype) ? use(real()) : use(between(ir::is_unsigned(dtype) ? 0 : -4, 7));
  }

  // These two are new, and already in memory.
  Tensor input(const Shape& shape, DType dtype);
  Tensor positions(const Shape& shape, int64_t extent);

  Tensor recent();                 // Of the program's tensors so far; most often the last.
  Tensor beside(const Tensor& x);  // One that broadcasts to `x`: an earlier one, if there is any.

 private:
  double real();
  Shape large_shape();
  // `fill` draws the elements apart, so that the later choices do not depend on whether it runs.
  Tensor next_input(const Shape& shape, DType dtype, const std::function<Tensor(Draw&)>& fill);
  Tensor numbers(const Shape& shape, DType dtype);

  std::mt19937_64 engine_;
  Setting setting_;
  std::span<const Tensor> pool_;
};

}  // namespace lazyfuse::testing

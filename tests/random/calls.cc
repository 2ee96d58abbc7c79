#include "tests/random/calls.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <optional>

#include "frontend/interop/dlpack_versioned.h"
#include "ir/shape.h"
#include "tests/random/draw.h"
#include "tests/support/host_memory.h"

namespace lazyfuse::testing {
namespace {

using Numbers = std::vector<int64_t>;

// Every number stays below this, so the sum of two is exact in every dtype.
constexpr int64_t kModulus = 101;

// A handle to a matrix, and what the model knows of it.
struct Handle {
  Tensor tensor;
  Numbers numbers{};               // Unless it is a blob of the memory.
  std::optional<Strided> place{};  // If it is.
  bool is_writable = false;
  bool may_read_memory = false;  // It has not been evaluated since it was computed from a blob.
};

template <class T>
class Sequence {
 public:
  explicit Sequence(uint64_t seed)
      : draw_(seed),
        shape_{draw_.between(1, 5), draw_.chance(10) ? 8200 : draw_.one_of({1, 3, 16, 37})},
        memory_(8 * ir::numel(shape_) + 64),
        cells_(memory_.size) {}

  std::string run() && {
    write_on_host();
    new_blob();
    for (int64_t calls = draw_.between(5, 40); calls > 0 && agrees_; --calls) {
      using S = Sequence;
      (this->*draw_.one_of({&S::new_blob, &S::record, &S::record, &S::record, &S::evaluate,
                            &S::read_one, &S::write_on_host, &S::write_into, &S::write_into,
                            &S::drop, &S::lend}))();
    }
    for (size_t i = 0; i < handles_.size() && agrees_; ++i) read(i);
    return agrees_ ? ""
                   : absl::StrCat("The last of these is wrong, on ", ir::name(kDtype), ":", log_);
  }

 private:
  static constexpr DType kDtype = detail::dtype_of<T>();

  void note(const auto&... parts) { absl::StrAppend(&log_, "\n  ", parts...); }
  size_t any() { return draw_.between(0, std::ssize(handles_) - 1); }

  // One of the same shape, which may be the same.
  size_t any_like(size_t model) {
    const size_t other = any();
    return handles_[other].tensor.shape() == handles_[model].tensor.shape() ? other : model;
  }

  Numbers numbers_of(const Handle& handle) const {
    if (!handle.place) return handle.numbers;
    Numbers numbers = handle.place->positions();
    for (int64_t& each : numbers) each = static_cast<int64_t>(cells_[each]);
    return numbers;
  }

  // The first handle stays, so that there always is one. Another may be replaced, which lets the
  // result take its memory.
  void keep(Handle handle, size_t replaced = 0) {
    const size_t position = replaced > 0 ? replaced : handles_.size();
    absl::StrAppend(&log_, " -> ", position);
    handles_.resize(std::max(handles_.size(), position + 1));
    handles_[position] = std::move(handle);
  }

  void new_blob() {
    const Shape shape = draw_.chance(4) ? Shape{shape_[1], shape_[0]} : shape_;
    const bool is_writable = handles_.empty() || !draw_.chance(4);
    Shape strides{draw_.between(-3, 3), draw_.between(-3, 3)};
    if (is_writable) {
      const int inner = draw_.chance(4) ? 0 : 1;
      strides[inner] = draw_.one_of({1, 1, 1, 2, -1});
      const int64_t pitch = shape[inner] * std::abs(strides[inner]) + draw_.one_of({0, 0, 0, 1, 3});
      strides[1 - inner] = draw_.chance(6) ? -pitch : pitch;
    }
    Strided place{shape, 0, strides};
    const auto [lowest, highest] = std::ranges::minmax(place.positions());
    place.first =
        (draw_.chance(3) ? 0 : draw_.between(0, memory_.size - 1 - (highest - lowest))) - lowest;
    note("from_blob ", ir::to_string(shape), " at ", place.first, " by ", ir::to_string(strides));
    keep({memory_.blob(shape, place.first, strides), {}, place, is_writable});
  }

  // An op of a handle, and perhaps of another.
  Handle computed_from(size_t first) {
    const size_t second = any_like(first);
    const Tensor& x = handles_[first].tensor;
    const Tensor& y = handles_[second].tensor;
    const Numbers a = numbers_of(handles_[first]);
    const Numbers b = numbers_of(handles_[second]);
    const int64_t width = x.shape()[1];
    const int64_t count = x.numel();

    const auto op = [&](const char* name, const Tensor& tensor, auto number_at) {
      note(name, " of ", first, " and ", second);
      Handle result{.tensor = tensor, .may_read_memory = true};
      for (int64_t i = 0; i < count; ++i) result.numbers.push_back(number_at(i) % kModulus);
      return result;
    };
    switch (draw_.between(0, 7)) {
      case 0: return op("clone", clone(x), [&](int64_t i) { return a[i]; });
      case 1: return op("flip", flip(x, {0, 1}), [&](int64_t i) { return a[count - 1 - i]; });
      case 2:
        return op("transpose", transpose(x), [&, height = count / width](int64_t i) {
          return a[i % height * width + i / height];
        });
      case 3: return op("reshape", reshape(x, {width, -1}), [&](int64_t i) { return a[i]; });
      case 4:
        return op("slice_assign", slice_assign(x, {0}, y(-1)),
                  [&](int64_t i) { return i < width ? b[count - width + i] : a[i]; });
      case 5: {
        const int64_t total = std::reduce(b.begin(), b.end());
        const Tensor shifted = x.to(int64) + sum(y.to(int64));
        return op("sum", (shifted % kModulus).to(kDtype), [&](int64_t i) { return a[i] + total; });
      }
      case 6: return op("add 1", (x + 1) % kModulus, [&](int64_t i) { return a[i] + 1; });
      default: return op("add", (x + y) % kModulus, [&](int64_t i) { return a[i] + b[i]; });
    }
  }

  void record() {
    const size_t operand = any();
    Handle result = computed_from(operand);
    keep(std::move(result), draw_.chance(2) ? operand : 0);
  }

  void evaluate() {
    const size_t first = any();
    const size_t second = any();
    note("eval ", first, " and ", second);
    const std::vector<Tensor> both{handles_[first].tensor, handles_[second].tensor};
    if (draw_.chance(4)) (void)explain(both);
    eval(both);
    handles_[first].may_read_memory = handles_[second].may_read_memory = false;
  }

  void read(size_t position) {
    note("read ", position);
    Handle& handle = handles_[position];
    agrees_ = handle.tensor.to_vector<int64_t>() == numbers_of(handle);
    handle.may_read_memory = false;
  }

  void read_one() { read(any()); }

  // The host must leave the memory alone while a pending tensor may still read it.
  void write_on_host() {
    for (size_t i = 0; i < handles_.size(); ++i) {
      if (!std::exchange(handles_[i].may_read_memory, false)) continue;
      note("eval ", i);
      eval(handles_[i].tensor);
    }
    note("the host writes");
    for (T& cell : cells_) cell = static_cast<T>(draw_.between(0, kModulus - 1));
    memory_.write(cells_);
  }

  void write_into() {
    size_t target = any();
    if (!handles_[target].is_writable) target = 0;
    const Strided place = *handles_[target].place;
    const size_t source = any_like(target);
    Handle value = draw_.chance(3) ? handles_[source] : computed_from(source);
    if (value.tensor.shape() != place.shape) value = handles_[source];
    note("eval_into ", target, " of that, or else of ", source);
    const Numbers numbers = numbers_of(value);
    eval_into(handles_[target].tensor, value.tensor);

    const Numbers positions = place.positions();
    for (size_t i = 0; i < numbers.size(); ++i) cells_[positions[i]] = static_cast<T>(numbers[i]);
    agrees_ = memory_.read() == cells_;
    if (draw_.chance(3)) keep(std::move(value));
  }

  void drop() {
    const size_t position = any();
    if (position == 0) return;
    note("drop ", position);
    handles_.erase(handles_.begin() + position);
  }

  void lend() {
    const size_t position = any();
    note("dlpack of ", position);
    Handle& lender = handles_[position];
    Handle back{draw_.chance(2) ? from_dlpack(to_dlpack(lender.tensor))
                                : from_dlpack(to_dlpack_versioned(lender.tensor)),
                numbers_of(lender)};
    const auto runs_back = [&](int dim) {
      return lender.place->strides[dim] < 0 && lender.place->shape[dim] > 1;
    };
    if (lender.place && !runs_back(0) && !runs_back(1)) back.place = lender.place;
    keep(std::move(back));
  }

  Draw draw_;
  Shape shape_;  // Of every matrix, or of its transpose.
  Memory<T> memory_;
  std::vector<T> cells_;  // What the memory should hold.
  std::vector<Handle> handles_;
  std::string log_;
  bool agrees_ = true;
};

}  // namespace

std::string fault_of_calls(uint64_t seed) {
  switch (Draw(~seed).between(0, 3)) {
    case 0: return Sequence<uint8_t>(seed).run();
    case 1: return Sequence<int16_t>(seed).run();
    case 2: return Sequence<float>(seed).run();
    default: return Sequence<int64_t>(seed).run();
  }
}

}  // namespace lazyfuse::testing

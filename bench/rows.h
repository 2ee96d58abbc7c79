// What the sets of users' kernels share: tolerances, ways to make a row, and small functions.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include "bench/workloads.h"

namespace lazyfuse::bench {

inline const Check kOfHalves{.tolerance = 0x1p-8};
inline const Check kOfFloats{.tolerance = 2e-5};
inline const Check kOfDoubles{.tolerance = 1e-12};

// A row that must move its inputs and results, and no more.
inline void add(std::vector<Workload>& rows, const char* name, Job job, const Check& check,
                std::function<Tensors()> inputs) {
  rows.push_back({.name = name,
                  .fewest_bytes = 0,
                  .make_inputs = std::move(inputs),
                  .job = std::move(job),
                  .check = check});
}

// Calls f with an argument for each of the tensors.
template <class Result, class... Parameters>
Result call_with(Result (*f)(Parameters...), const Tensors& in) {
  return [&]<size_t... I>(std::index_sequence<I...>) {
    return f(in.at(I)...);
  }(std::index_sequence_for<Parameters...>{});
}

// f as a function of its first arguments. The others are those of `in`.
template <class F>
auto of_first(F f, Tensors in) {
  return [f, in = std::move(in)](Tensors first) {
    first.insert(first.end(), in.begin() + std::ssize(first), in.end());
    return call_with(f, first);
  };
}

template <class F>
Job plain(F f) {
  return [f](const Tensors& in) { return leaves(call_with(f, in)); };
}

// The loss, and its gradient for the first `count` inputs.
template <class F>
Job with_gradients(F f, int count) {
  return [f, count](const Tensors& in) {
    return leaves(value_and_grad(of_first(f, in))(Tensors(in.begin(), in.begin() + count)));
  };
}

// The first input is the cotangent; f takes the others, and `count` of them get their gradients.
template <class F>
Job with_vjp(F f, int count) {
  return [f, count](const Tensors& in) {
    const Tensors arguments(in.begin() + 1, in.end());
    const Tensors first(arguments.begin(), arguments.begin() + count);
    return leaves(vjp(of_first(f, arguments), first, in[0]));
  };
}

inline Tensor doubles(const Shape& shape) { return randn(shape, {.dtype = float64}); }

inline Tensor bytes(const Shape& shape) { return randint(0, 256, shape, {.dtype = uint8}); }

inline Tensor signed_bytes(const Shape& shape) {
  return randint(-128, 128, shape, {.dtype = int8});
}

// For each of `count` items, some of the 512 that follow it, as after sorting them by place.
inline Tensor nearby(int64_t count, int64_t each) {
  const Tensor own = arange(count, {.dtype = int32})(Slice{}, newaxis);
  return (own + 1 + indices(512, {count, each})) % count;
}

// What the tap (i, j) of a square window sees of images whose height and width are dims 1 and 2.
inline Tensor tap(const Tensor& images, int i, int j, int window) {
  const Shape& shape = images.shape();
  return images(Slice{}, Slice{i, shape[1] - window + 1 + i}, Slice{j, shape[2] - window + 1 + j});
}

// These four take vectors along the last dim, and keep that dim.

inline Tensor dot(const Tensor& a, const Tensor& b) { return sum(a * b, -1, {.keepdim = true}); }

inline Tensor length(const Tensor& x) { return sqrt(dot(x, x)); }

inline Tensor unit(const Tensor& x) { return x / length(x); }

inline Tensor cross(const Tensor& a, const Tensor& b) {
  const auto minor = [&](int i, int j) {
    return a(ellipsis, i) * b(ellipsis, j) - a(ellipsis, j) * b(ellipsis, i);
  };
  return stack({minor(1, 2), minor(2, 0), minor(0, 1)}, -1);
}

}  // namespace lazyfuse::bench

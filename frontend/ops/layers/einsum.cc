// Einstein's notation, as a chain of products of two operands each.
#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <map>

#include "frontend/ops/layers/factors.h"
#include "lazyfuse/products.h"

namespace lazyfuse {

using namespace frontend;
using namespace ir::expr;

namespace {

// A letter's label is its code. The dims of an ellipsis count back from -1, as they broadcast.
using Labels = std::vector<int>;

struct Factor {
  Expr x;
  Labels labels;

  bool has(int label) const { return std::ranges::count(labels, label) > 0; }
};

Labels joined(Labels a, const Labels& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

class Einsum {
 public:
  Einsum(Call& call, std::string_view equation, const std::vector<Tensor>& operands)
      : call_(call), equation_(equation) {
    const std::string text = absl::StrReplaceAll(equation_, {{" ", ""}});
    const std::vector<std::string> sides = absl::StrSplit(text, absl::MaxSplits("->", 1));
    const std::vector<std::string> terms = absl::StrSplit(sides[0], ',');
    require(terms.size() == operands.size(), "it names ", terms.size(),
            " operand(s), and there are ", operands.size());
    for (size_t i = 0; i < terms.size(); ++i) add_factor(terms[i], call.take(operands[i]));
    if (sides.size() == 2) {
      read_result(sides[1]);
    } else {
      imply_result();
    }
  }

  Expr result() && {
    DType dtype = factors_[0].x->dtype;
    for (const Factor& factor : factors_) dtype = call_.promote(dtype, factor.x->dtype);
    for (Factor& factor : factors_) {
      factor.x = as_factor(call_, factor.x, dtype);
      factor = with_distinct_labels(without_single_dims(factor));
    }
    for (size_t i = 0; i < factors_.size(); ++i) sum_own_labels(i);
    while (factors_.size() > 1) contract_cheapest_pair();
    const Labels order = those(result_, [&](int label) { return factors_[0].has(label); });
    return cast(arranged(factors_[0], order, call_.checked(shape_of(result_))), dtype);
  }

 private:
  void require(bool holds, const auto&... problem) const {
    call_.require(holds, '"', equation_, "\": ", problem...);
  }

  // ---- Reading the equation

  // An ellipsis stands for `rest(letters)` dims.
  Labels labels_of(const std::string& term, auto rest) const {
    const std::vector<std::string> parts = absl::StrSplit(term, absl::MaxSplits("...", 1));
    const std::string letters = parts[0] + (parts.size() == 2 ? parts[1] : "");
    require(std::ranges::all_of(letters, absl::ascii_isalpha), '"', term,
            "\" must be letters, with at most one \"...\"");
    Labels labels(parts[0].begin(), parts[0].end());
    if (parts.size() == 1) return labels;
    for (int label = -rest(static_cast<int>(letters.size())); label < 0; ++label) {
      labels.push_back(label);
    }
    return joined(labels, Labels(parts[1].begin(), parts[1].end()));
  }

  void add_factor(const std::string& term, const Expr& x) {
    const Labels labels = labels_of(term, [&](int letters) { return x.ndim() - letters; });
    require(std::ssize(labels) == x.ndim(), '"', term, "\" does not fit shape ", x->shape);
    for (int dim = 0; dim < x.ndim(); ++dim) {
      const int label = labels[dim];
      const int64_t own = x->shape[dim];
      const std::string name =
          label < 0 ? "a dim of \"...\"" : std::string(1, static_cast<char>(label));
      int64_t& extent = extents_.try_emplace(label, own).first->second;
      const int64_t first =
          x->shape[static_cast<int>(std::ranges::find(labels, label) - labels.begin())];
      require(own == first, name, " is both ", first, " and ", own);
      require(own == extent || own == 1 || extent == 1, name, " is both ", extent, " and ", own);
      if (own != 1) extent = own;
      ++counts_[label];
    }
    factors_.push_back({x, labels});
  }

  // As in PyTorch, the dims of an ellipsis that the result lacks are summed.
  void read_result(const std::string& term) {
    const int rest = counts_.empty() ? 0 : std::max(-counts_.begin()->first, 0);
    result_ = labels_of(term, [rest](int /*letters*/) { return rest; });
    for (const int label : result_) {
      const auto letter = static_cast<char>(label);
      require(counts_.contains(label), "no operand has the result's ", letter);
      require(std::ranges::count(result_, label) == 1, "the result has ", letter, " twice");
    }
  }

  void imply_result() {
    for (const auto& [label, count] : counts_) {
      if (label < 0 || count == 1) result_.push_back(label);
    }
  }

  // ---- One factor

  static Labels those(Labels labels, auto holds) {
    std::erase_if(labels, [&](int label) { return !holds(label); });
    return labels;
  }

  Shape shape_of(const Labels& labels) const {
    Shape shape;
    for (const int label : labels) shape.push_back(extents_.at(label));
    return shape;
  }

  static Expr arranged(const Factor& factor, const Labels& order, const Shape& shape) {
    Shape dims;
    for (const int label : order) {
      dims.push_back(std::ranges::find(factor.labels, label) - factor.labels.begin());
    }
    return reshape(order == factor.labels ? factor.x : permute(factor.x, dims), shape);
  }

  // A dim of extent 1 broadcasts, which is the same as lacking its label.
  Factor without_single_dims(const Factor& factor) const {
    Labels labels;
    for (int dim = 0; dim < factor.x.ndim(); ++dim) {
      if (factor.x->shape[dim] != 1) labels.push_back(factor.labels[dim]);
    }
    return {reshape(factor.x, shape_of(labels)), labels};
  }

  // A label that repeats takes the diagonal.
  Factor with_distinct_labels(const Factor& factor) const {
    const Labels& labels = factor.labels;
    const auto twice = std::ranges::find_if(
        labels, [&](int label) { return std::ranges::count(labels, label) > 1; });
    if (twice == labels.end()) return factor;

    const int64_t first = twice - labels.begin();
    const int64_t second = std::find(twice + 1, labels.end(), *twice) - labels.begin();
    Shape order;
    Labels rest;
    for (int dim = 0; dim < factor.x.ndim(); ++dim) {
      if (dim == first || dim == second) continue;
      order.push_back(dim);
      rest.push_back(labels[dim]);
    }
    const int64_t extent = extents_.at(*twice);
    const Expr squares = reshape(permute(factor.x, replace_last(order, 0, {first, second})),
                                 replace_last(shape_of(rest), 0, {extent * extent}));
    Window diagonal(squares->shape);
    diagonal.narrow(squares.ndim() - 1, 0, extent, extent + 1);
    return with_distinct_labels({slice(squares, diagonal), joined(rest, {*twice})});
  }

  // Whether the result has the label, or a factor other than these two.
  bool is_needed(int label, size_t a, size_t b) const {
    for (size_t i = 0; i < factors_.size(); ++i) {
      if (i != a && i != b && factors_[i].has(label)) return true;
    }
    return std::ranges::count(result_, label) > 0;
  }

  void sum_own_labels(size_t number) {
    const Factor& factor = factors_[number];
    DimMask dims = 0;
    for (int dim = 0; dim < factor.x.ndim(); ++dim) {
      if (!is_needed(factor.labels[dim], number, number)) dims |= only(dim);
    }
    const Labels left =
        those(factor.labels, [&](int label) { return is_needed(label, number, number); });
    factors_[number] = {reshape(sum(factor.x, dims), shape_of(left)), left};
  }

  // ---- Two factors

  struct Pairing {
    size_t a;
    size_t b;
    Labels batch;
    Labels rows;
    Labels inner;
    Labels columns;

    Labels result() const { return joined(joined(batch, rows), columns); }
  };

  Pairing pairing(size_t a, size_t b) const {
    const Factor& left = factors_[a];
    const Factor& right = factors_[b];
    const Labels both = those(left.labels, [&](int label) { return right.has(label); });
    return {a,
            b,
            those(both, [&](int label) { return is_needed(label, a, b); }),
            those(left.labels, [&](int label) { return !right.has(label); }),
            those(both, [&](int label) { return !is_needed(label, a, b); }),
            those(right.labels, [&](int label) { return !left.has(label); })};
  }

  double size_of(const Labels& labels) const {
    double size = 1;
    for (const int label : labels) size *= static_cast<double>(extents_.at(label));
    return size;
  }

  // The pair that shrinks the data most leaves the least work to the later ones.
  void contract_cheapest_pair() {
    std::vector<Pairing> pairs;
    for (size_t a = 0; a < factors_.size(); ++a) {
      for (size_t b = a + 1; b < factors_.size(); ++b) pairs.push_back(pairing(a, b));
    }
    const Pairing best = std::ranges::min(pairs, {}, [&](const Pairing& pair) {
      const double size = size_of(pair.result());
      const double growth =
          size - size_of(factors_[pair.a].labels) - size_of(factors_[pair.b].labels);
      return std::pair(growth, size * size_of(pair.inner));
    });

    const Shape shape = call_.checked(shape_of(best.result()));
    const auto matrices = [&](size_t number, const Labels& rows, const Labels& columns) {
      const Shape stack{ir::numel(shape_of(best.batch)), ir::numel(shape_of(rows)),
                        ir::numel(shape_of(columns))};
      return arranged(factors_[number], joined(joined(best.batch, rows), columns), stack);
    };
    const Expr left = matrices(best.a, best.rows, best.inner);
    const Expr right = matrices(best.b, best.inner, best.columns);
    const Shape stack{left->shape[0], left->shape[1], right->shape[2]};
    const Expr product =
        best.inner.empty() ? broadcast(left, stack) * broadcast(right, stack) : matmul(left, right);
    factors_[best.a] = {reshape(product, shape), best.result()};
    factors_.erase(factors_.begin() + static_cast<int64_t>(best.b));
  }

  Call& call_;
  std::string equation_;
  std::vector<Factor> factors_;
  std::map<int, int64_t> extents_;  // For each label, as is the next.
  std::map<int, int> counts_;
  Labels result_;
};

}  // namespace

Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands, Here where) {
  Call call("einsum", where);
  return Call::finish(Einsum(call, equation, operands).result());
}

}  // namespace lazyfuse

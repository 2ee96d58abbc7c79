/// Trees of tensors, and their evaluation.
///
/// A tree is a Tensor; a vector, array, pair, tuple, map or optional of trees; or a copyable struct
/// with `auto tensors() { return std::tie(w, b); }`. A leaf's path joins the steps to it with dots
/// ("layers.0.w"): a map's key, a name from the struct's
/// `static constexpr std::array tensor_names{"w", "b"}` if it has one, or else a position. Empty
/// handles are no leaves: every function here passes over them.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "lazyfuse/tensor.h"

namespace lazyfuse {
namespace detail {

template <class T>
struct Owned {
  using type = T;
};
template <class... T>
struct Owned<std::tuple<T...>> {
  using type = std::tuple<typename Owned<std::remove_cvref_t<T>>::type...>;
};

template <class T>
constexpr bool is_optional = false;
template <class T>
constexpr bool is_optional<std::optional<T>> = true;

struct Leaf {
  Tensor* tensor;
  std::string path;
};
using Leaves = std::vector<Leaf>;

// The path of a walk that needs none.
struct NoPath {};
NoPath extend(NoPath path, const auto& /*key*/) { return path; }

template <class Key>
std::string extend(const std::string& path, const Key& key) {
  if constexpr (std::is_enum_v<Key>) {
    return extend(path, static_cast<std::underlying_type_t<Key>>(key));
  } else if constexpr (std::integral<Key>) {
    return extend(path, std::to_string(key));
  } else {
    return path.empty() ? std::string(key) : path + '.' + std::string(key);
  }
}

template <class Tree, class Path, class Found>
void collect(const Tree& tree, const Path& path, Found& found);

template <class Owner, class Tuple, class Path, class Found>
void collect_members(const Tuple& members, const Path& path, Found& found) {
  size_t position = 0;
  const auto visit = [&](const auto& member) {
    if constexpr (requires { Owner::tensor_names; }) {
      static_assert(std::size(Owner::tensor_names) == std::tuple_size_v<Tuple>,
                    "tensor_names needs one name for each member of tensors()");
      collect(member, extend(path, Owner::tensor_names[position++]), found);
    } else {
      collect(member, extend(path, position++), found);
    }
  };
  std::apply([&](const auto&... member) { (visit(member), ...); }, members);
}

// One walk serves readers and writers, and `tensors()` is not const, so this casts const away.
// Only functions that were given a mutable tree write through a leaf.
template <class Tree, class Path, class Found>
void collect(const Tree& tree, const Path& path, Found& found) {
  if constexpr (std::same_as<Tree, Tensor>) {
    if (tree.defined()) found(const_cast<Tensor*>(&tree), path);
  } else if constexpr (is_optional<Tree>) {
    if (tree) collect(*tree, path, found);
  } else if constexpr (requires(Tree& owner) { owner.tensors(); }) {
    using Members = decltype(std::declval<Tree&>().tensors());
    static_assert(!std::same_as<Members, typename Owned<Members>::type> ||
                      std::same_as<Members, std::tuple<>>,
                  "tensors() must return references: use std::tie");
    collect_members<Tree>(const_cast<Tree&>(tree).tensors(), path, found);
  } else if constexpr (requires { typename Tree::mapped_type; }) {
    for (const auto& [key, child] : tree) collect(child, extend(path, key), found);
  } else if constexpr (std::ranges::range<Tree>) {
    size_t position = 0;
    for (const auto& child : tree) collect(child, extend(path, position++), found);
  } else if constexpr (requires { std::tuple_size<Tree>::value; }) {
    collect_members<Tree>(tree, path, found);
  } else {
    static_assert(sizeof(Tree) == 0,
                  "this is not a tree of tensors: give a struct "
                  "`auto tensors() { return std::tie(...); }` of its members that are trees");
  }
}

template <class T>
constexpr bool is_tree() {
  if constexpr (std::same_as<T, Tensor> || requires(T& owner) { owner.tensors(); }) {
    return true;
  } else if constexpr (is_optional<T>) {
    return is_tree<typename T::value_type>();
  } else if constexpr (requires { typename T::mapped_type; }) {
    return is_tree<typename T::mapped_type>();
  } else if constexpr (std::ranges::range<T>) {
    using Child = std::ranges::range_value_t<T>;  // That of a path, or of JSON, is its own type.
    if constexpr (std::same_as<Child, T>) {
      return false;
    } else {
      return is_tree<Child>();
    }
  } else if constexpr (requires { std::tuple_size<T>::value; }) {
    return []<size_t... I>(std::index_sequence<I...>) {
      return (is_tree<std::remove_cvref_t<std::tuple_element_t<I, T>>>() && ...);
    }(std::make_index_sequence<std::tuple_size_v<T>>());
  } else {
    return false;
  }
}

template <class... Trees>
Leaves leaves_of(const Trees&... trees) {
  Leaves found;
  const auto add = [&](Tensor* leaf, const std::string& path) { found.push_back({leaf, path}); };
  (collect(trees, std::string(), add), ...);
  return found;
}

/// Throws ArgumentError unless both trees have leaves at the same paths.
void require_same_paths(const char* op, const Leaves& a, const Leaves& b);

std::map<std::string, Tensor> state_dict(const Leaves& leaves);
void load_state_dict(const Leaves& leaves, const std::map<std::string, Tensor>& state);

// The leaves of one `eval`. It allocates nothing in a steady loop.
class Evaluation {
 public:
  Evaluation();
  Evaluation(const Evaluation&) = delete;
  Evaluation& operator=(const Evaluation&) = delete;
  ~Evaluation();

  void operator()(const Tensor* leaf, NoPath path);
  void run() const;

 private:
  struct Nodes;
  Nodes* nodes_;
};

}  // namespace detail

/// A tree's type, but with values where `std::tie` made references.
template <class Tree>
using owned_t = typename detail::Owned<Tree>::type;

/// The tensors of the trees, in order.
template <class... Trees>
std::vector<Tensor> leaves(const Trees&... trees) {
  std::vector<Tensor> tensors;
  for (const detail::Leaf& leaf : detail::leaves_of(trees...)) tensors.push_back(*leaf.tensor);
  return tensors;
}

/// A copy of `tree` with each leaf replaced by `f` of it and of the leaves at its path in `more`.
template <class F, class Tree, class... More>
owned_t<Tree> tree_map(F f, const Tree& tree, const More&... more) {
  owned_t<Tree> result = tree;
  const auto map = [&f](const detail::Leaves& mine, const auto&... others) {
    (detail::require_same_paths("tree_map", mine, others), ...);
    for (size_t i = 0; i < mine.size(); ++i) {
      *mine[i].tensor = f(std::as_const(*mine[i].tensor), std::as_const(*others[i].tensor)...);
    }
  };
  map(detail::leaves_of(result), detail::leaves_of(more)...);
  return result;
}

/// The leaves by their paths.
template <class Tree>
std::map<std::string, Tensor> state_dict(const Tree& tree) {
  return detail::state_dict(detail::leaves_of(tree));
}

/// Rebinds each leaf to the tensor at its path, converted to the leaf's dtype and device. A missing
/// path, an extra one or another shape throws, and leaves the tree as it was.
template <class Tree>
  requires(!std::is_const_v<Tree>)
void load_state_dict(Tree& tree, const std::map<std::string, Tensor>& state) {
  detail::load_state_dict(detail::leaves_of(tree), state);
}

/// Plans all the leaves together and launches their kernels. It does not wait for a GPU.
template <class... Trees>
void eval(const Trees&... trees) {
  detail::Evaluation evaluation;
  (detail::collect(trees, detail::NoPath(), evaluation), ...);
  evaluation.run();
}

}  // namespace lazyfuse

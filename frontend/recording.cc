#include "frontend/recording.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <utility>

#include "frontend/eval/evaluate.h"

namespace lazyfuse {

using namespace ir::expr;

namespace {

constexpr uint64_t kCopiedIn = UINT64_MAX;  // No scope has this id.

thread_local constinit frontend::Recording* innermost = nullptr;

uint64_t scope_of_copy(const detail::Birth& original) {
  const uint64_t here = Scope::current_id();
  return here == 0 || original.scope == here ? here : kCopiedIn;
}

bool is_local(const detail::Birth& birth) {
  return Scope::current() == nullptr || birth.scope == Scope::current_id();
}

}  // namespace

detail::Birth::Birth() noexcept : scope(Scope::current_id()) {}

detail::Birth::Birth(const Birth& other) noexcept : scope(scope_of_copy(other)) {}

detail::Birth& detail::Birth::operator=(const Birth& other) noexcept {
  if (this != &other) scope = scope_of_copy(other);
  return *this;
}

Generator& default_generator() {
  static Generator generator = [] {
    const Scope::Entered outside(nullptr);
    return Generator(0);
  }();
  return generator;
}

namespace frontend {

Recording::Recording(const char* transform, Here where, Scope::Keeps keeps)
    : function{std::make_shared<Scope>(transform, where, keeps)},
      outer_(std::exchange(innermost, this)),
      inside_(std::in_place, function.scope.get()) {}

Recording* Recording::current() {
  const bool is_calling = innermost != nullptr && &innermost->scope() == Scope::current();
  return is_calling ? innermost : nullptr;
}

std::optional<Recording::Optimizer> Recording::argument_for(const void* optimizer) {
  if (current() == nullptr) return std::nullopt;
  const auto found = std::ranges::find(current()->optimizers, optimizer, &Optimizer::copy);
  return found == current()->optimizers.end() ? std::nullopt : std::optional(*found);
}

Expr Recording::parameter(DType dtype, const Shape& shape, Device device) {
  return function.parameters.emplace_back(function.scope->parameter(dtype, shape, device));
}

void Recording::end(Exprs results) {
  function.results = std::move(results);
  Exprs& parameters = function.parameters;
  for (const Stream& stream : streams)
    parameters.insert(parameters.end(), {stream.key, stream.offset});
  for (const Numbers& some : numbers) {
    parameters.insert(parameters.end(), some.nodes.begin(), some.nodes.end());
  }
  leave();
}

Exprs Recording::with_draws(Exprs arguments) const {
  for (const Stream& stream : streams) {
    const Counters taken = take_counters(*stream.generator, stream.counters, stream.key->device);
    arguments.insert(arguments.end(), {taken.key, taken.offset()});
  }
  return arguments;
}

void Recording::leave() {
  if (!inside_) return;
  inside_.reset();
  innermost = outer_;
}

void require_local(const detail::Birth& birth, const char* use, const char* remedy) {
  if (!is_local(birth))
    refuse_in_function(absl::StrCat(use, " from outside it", remedy).c_str(), {});
}

std::mutex& generators_mutex() {
  static std::mutex mutex;
  return mutex;
}

Expr Counters::offset() const {
  if (start.defined() && skipped == 0) return start;
  const Expr rest = scalar(skipped, uint64, key->device);
  return start.defined() ? start + rest : rest;
}

Counters take_counters(Generator& generator, uint64_t count, Device device) {
  std::unique_lock lock(generators_mutex());
  const uint64_t born = Access::birth(generator).scope;
  if (is_local(Access::birth(generator))) {
    uint64_t& offset = Access::offset(generator);
    return {
        scalar(Access::seed(generator), uint64, device), {}, std::exchange(offset, offset + count)};
  }
  lock.unlock();

  Recording* recording = Recording::current();
  if (recording == nullptr) refuse_in_function("draw random numbers in a custom derivative", {});
  if (born == kCopiedIn) {
    refuse_in_function("draw from a copy of a Generator from outside it; use a reference", {});
  }
  std::vector<Recording::Stream>& streams = recording->streams;
  auto stream = std::ranges::find(streams, &generator, &Recording::Stream::generator);
  if (stream == streams.end()) {
    stream =
        streams.insert(stream, {&generator, scalar(0, uint64, device), scalar(0, uint64, device)});
  }
  if (stream->key->device != device) refuse_in_function("use one Generator on two devices", {});
  return {stream->key, stream->offset, std::exchange(stream->counters, stream->counters + count)};
}

}  // namespace frontend
}  // namespace lazyfuse

#include <algorithm>
#include <string_view>
#include <utility>

#include "frontend/recording.h"
#include "frontend/transforms/leaves.h"
#include "lazyfuse/transforms.h"
#include "passes/functions/jacobian.h"
#include "passes/functions/loops.h"
#include "passes/functions/replay.h"

namespace lazyfuse::detail {

using namespace frontend;
using namespace ir::expr;
using ir::Loop;

namespace {

std::string name_of(const char* tree, const std::string& path) {
  return path.empty() ? tree : "the leaf \"" + path + "\" of " + tree;
}

void append(Exprs& to, const Exprs& more) { to.insert(to.end(), more.begin(), more.end()); }

int64_t common_length(const Call& call, const Leaves& leaves, const Exprs& stacks) {
  for (size_t i = 0; i < stacks.size(); ++i) {
    call.require(stacks[i].ndim() > 0, name_of("the input", leaves[i].path),
                 " has no dim to walk along");
    call.require(stacks[i]->shape[0] == stacks[0]->shape[0], "the leaves differ in length: \"",
                 leaves[0].path, "\" is ", stacks[0], ", but \"", leaves[i].path, "\" is ",
                 stacks[i]);
  }
  return stacks.empty() ? 0 : stacks[0]->shape[0];
}

// The key of some calls' draws, and where each of them starts.
std::pair<Expr, Expr> take_for_calls(const Recording::Stream& stream, int64_t calls) {
  const Device device = stream.key->device;
  const Counters taken = take_counters(*stream.generator, stream.counters * calls, device);
  const Expr turns = cast(positions({calls}, only(0), device), uint64);
  return {taken.key, taken.offset() + turns * scalar(stream.counters, uint64, device)};
}

// The same for a while loop. Its length is not known, so it cannot reserve counters. It draws a
// place to start from instead, where it is all but sure to be far from any other draw.
std::pair<Expr, Expr> take_for_any_calls(const Recording::Stream& stream) {
  const Counters taken = take_counters(*stream.generator, 1, stream.key->device);
  const Expr offset = taken.offset();
  const Expr words = cast(record(Op::random_bits, uint32, {2}, {&taken.key, &offset}), uint64);
  const auto word = [&](int64_t i) { return reshape(slice(words, Window({1}, {{i}, {1}})), {}); };
  return {taken.key, (word(0) << 32) | word(1)};
}

}  // namespace

struct Recorder::State {
  // These three are outside the function.
  Exprs wholes;
  Exprs stacks;
  int64_t length = 0;
  std::vector<std::string> paths;  // Of the wholes.
  std::unique_ptr<Recording> recording;

  const Scope& scope() const { return recording->scope(); }
  const Function& function() const { return recording->function; }

  Exprs next_carries(const Call& call, const Leaves& carry) const {
    call.require(std::ranges::equal(carry, paths, {}, &Leaf::path),
                 "the function must return a carry with the leaves that it was given");
    const Exprs nexts = nodes_of(carry);
    for (size_t i = 0; i < nexts.size(); ++i) {
      const std::string name = name_of("the carry", paths[i]);
      call.require(nexts[i]->dtype == wholes[i]->dtype && nexts[i]->shape == wholes[i]->shape, name,
                   " starts as ", wholes[i], ", but a step makes it ", nexts[i]);
    }
    return nexts;
  }
};

Recorder::Recorder(const char* transform, Here where, const Leaves& whole, const Leaves& sliced)
    : state_(std::make_unique<State>()) {
  State& state = *state_;
  Call call(transform, where);
  for (const Leaf& leaf : whole) {
    state.wholes.push_back(call.take(*leaf.tensor));
    state.paths.push_back(leaf.path);
  }
  for (const Leaf& leaf : sliced) state.stacks.push_back(call.take(*leaf.tensor));
  state.length = common_length(call, sliced, state.stacks);

  state.recording = std::make_unique<Recording>(transform, where, Scope::Keeps::derivatives);
  const auto stand_in = [&](const Leaf& leaf, const Expr& x, const Shape& shape) {
    *leaf.tensor = wrap(state.recording->parameter(x->dtype, shape, x->device).node);
  };
  for (size_t i = 0; i < whole.size(); ++i) {
    stand_in(whole[i], state.wholes[i], state.wholes[i]->shape);
  }
  for (size_t i = 0; i < sliced.size(); ++i) {
    stand_in(sliced[i], state.stacks[i], without_first(state.stacks[i]->shape));
  }
}

Recorder::~Recorder() = default;

void Recorder::scan(const Leaves& carry, const Leaves& ys, LoopOptions options) {
  const State& state = *state_;
  Call call("scan", state.scope().where);
  call.require(!state.stacks.empty(),
               "xs needs a tensor, whose length is the number of steps; arange(n) will do");
  call.require(options.checkpoint_every >= 1, "checkpoint_every must be at least 1, not ",
               options.checkpoint_every);
  call.choose_device(state.stacks[0]->device);
  Leaves all = carry;
  all.insert(all.end(), ys.begin(), ys.end());
  for (const Leaf& leaf : all) call.take(*leaf.tensor);
  Exprs results = state.next_carries(call, carry);
  append(results, nodes_of(ys));
  state.recording->end(results);

  if (state.length == 0) {
    for (size_t i = 0; i < results.size(); ++i) {
      const Expr& each = results[i];
      results[i] = i < carry.size()
                       ? state.wholes[i]
                       : literal(0, each->dtype, each->device, stacked(0, each->shape));
    }
    return rebind(all, std::move(results));
  }

  Exprs keys;
  Exprs sequences = state.stacks;
  for (const Recording::Stream& stream : state.recording->streams) {
    auto [key, offsets] = take_for_calls(stream, state.length);
    keys.push_back(std::move(key));
    sequences.push_back(std::move(offsets));
  }
  const auto step = [&](const Exprs& given) {
    const auto offsets = given.end() - keys.size();
    Exprs arguments(given.begin(), offsets);
    for (size_t i = 0; i < keys.size(); ++i) append(arguments, {bring(keys[i]), offsets[i]});
    return passes::replay(state.function(), arguments);
  };
  const bool is_differentiated = std::ranges::any_of(state.wholes, is_traced) ||
                                 std::ranges::any_of(state.stacks, is_traced) ||
                                 passes::captures_traced(state.function());
  rebind(all, passes::record_scan(state.scope(), step, state.wholes, sequences,
                                  is_differentiated ? options.checkpoint_every : 1));
}

void Recorder::end_test(const Tensor& goes_on) {
  Call call("while_loop", state_->scope().where);
  const Expr holds = call.take(goes_on);
  call.require(holds->dtype == bool_ && holds->numel() == 1, "the test must give one bool, not ",
               holds);
  state_->recording->end({reshape(holds, {})});
}

// The test's result is the first carry, and the generators' offsets are the last.
void Recorder::while_loop(const Recorder& test, const Leaves& carry) {
  const State& state = *state_;
  const Call call("while_loop", state.scope().where);
  const auto with_test = [&](const Exprs& values) {
    const Recording& tested = *test.state_->recording;
    Exprs all = passes::replay(tested.function, tested.with_draws(values));
    append(all, values);
    return all;
  };
  state.recording->end(with_test(state.next_carries(call, carry)));

  Exprs firsts = with_test(state.wholes);
  const std::vector<Recording::Stream>& streams = state.recording->streams;
  Exprs keys;
  for (const Recording::Stream& stream : streams) {
    auto [key, offset] = take_for_any_calls(stream);
    keys.push_back(std::move(key));
    firsts.push_back(std::move(offset));
  }

  passes::LoopBuilder loop(state.scope(), {Loop::Kind::while_loop}, firsts);
  const auto offsets = loop.parameters().end() - keys.size();
  Exprs arguments(loop.parameters().begin() + 1, offsets);
  for (size_t i = 0; i < keys.size(); ++i) append(arguments, {bring(keys[i]), offsets[i]});
  Exprs nexts = passes::replay(state.function(), arguments);
  for (size_t i = 0; i < keys.size(); ++i) {
    nexts.push_back(offsets[i] + scalar(streams[i].counters, uint64, keys[i]->device));
  }
  const Exprs lasts = loop.finish(nexts);
  rebind(carry, {lasts.begin() + 1, lasts.end()});
}

void Recorder::checkpoint(const Leaves& results) {
  const State& state = *state_;
  const Call call("checkpoint", state.scope().where);
  state.recording->end(nodes_of(results));
  Exprs draws = state.recording->with_draws({});
  if (!passes::captures_traced(state.function())) {
    return rebind(results, passes::replay(state.function(), draws));
  }
  passes::LoopBuilder once(state.scope(), {Loop::Kind::call});
  std::ranges::transform(draws, draws.begin(), bring);
  rebind(results, once.finish(passes::replay(state.function(), draws)));
}

void Recorder::vmap(const Leaves& results) {
  const State& state = *state_;
  const Call call("vmap", state.scope().where);
  call.require(!state.stacks.empty(), "the first argument has no tensor to map over");
  state.recording->end(nodes_of(results));

  passes::Batcheds arguments;
  for (const Expr& stack : state.stacks) arguments.push_back({stack, true});
  for (const Recording::Stream& stream : state.recording->streams) {
    const auto [key, offsets] = take_for_calls(stream, state.length);
    arguments.insert(arguments.end(), {{key}, {offsets, true}});
  }
  Exprs stacks;
  for (const passes::Batched& result : passes::replay(state.function(), arguments, state.length)) {
    stacks.push_back(result.stack(state.length));
  }
  rebind(results, std::move(stacks));
}

void Recorder::jacobian(Tensor& result) {
  const State& state = *state_;
  Call call("jacobian", state.scope().where);
  const Expr& x = state.wholes[0];
  call.choose_device(x->device);
  const Expr y = call.take(result);
  call.require(ir::is_float(x->dtype) && ir::is_float(y->dtype),
               "needs a function from floats to floats, not from ", x, " to ", y);
  Shape shape = y->shape;
  for (const int64_t extent : x->shape) shape.push_back(extent);
  call.checked(shape);
  state.recording->end({y});
  const Expr matrix = passes::jacobian(state.function(), state.recording->with_draws({x}));
  result = Call::finish(reshape(matrix, shape));
}

}  // namespace lazyfuse::detail

#include "ir/lf/loops.h"

#include <algorithm>
#include <array>
#include <utility>

#include "ir/check.h"
#include "ir/lf/arguments.h"

namespace lazyfuse::ir::lf {
namespace {

using Kind = Loop::Kind;

int count_of(Arguments& in, const char* attribute, int64_t least, int64_t most) {
  const int64_t count = in.integer(attribute);
  in.require_of(attribute, count >= least && count <= most, "must be from ", least, " to ", most,
                ", not ", count);
  return static_cast<int>(count);
}

bool have_one_type(const Operation& a, const Operation& b) {
  return a.dtype == b.dtype && a.shape == b.shape;
}

}  // namespace

const char* name(Kind kind) {
  switch (kind) {
    case Kind::scan: return "scan";
    case Kind::while_loop: return "while";
    case Kind::call: return "call";
  }
  fail("a loop is of no kind");
}

LoopHead::LoopHead(const Definition& definition, const Ids& operands, const Graph& graph) {
  Arguments in(definition);
  in.require(!definition.type, "it has no type; each of its results has one");
  constexpr std::array kKinds{Kind::scan, Kind::while_loop, Kind::call};
  const Kind kind = kKinds[in.choice("kind", {name(kKinds[0]), name(kKinds[1]), name(kKinds[2])})];
  body.form.kind = kind;
  if (kind != Kind::call) {
    body.carries = count_of(in, "carries", kind == Kind::scan ? 0 : 1, std::ssize(operands));
  }
  if (kind == Kind::scan) {
    body.sequences = count_of(in, "sequences", 0, std::ssize(operands) - body.carries);
    body.form.steps = in.integer("steps");
    in.require_of("steps", body.form.steps > 0, "must be at least 1, not ", body.form.steps);
    body.form.reversed = in.flag("reverse");
  }
  in.finish({});

  for (int i = 0; i < std::ssize(operands); ++i) {
    const Value& operand = graph[operands[i]];
    const auto require = [&](bool holds, const auto&... cause) {
      const Word word = definition.operands[i];
      in.require_at(word, holds, word.quoted(), " is ", type_text(operand), ", but ", cause...);
    };
    Operation parameter{.dtype = operand.dtype, .shape = operand.shape};
    if (body.is_sequence(i)) {
      require(rank(operand.shape) > 0 && operand.shape[0] == body.form.steps,
              "the first dim of a sequence must have the ", body.form.steps, " steps");
      parameter.shape = expr::without_first(operand.shape);
    }
    if (kind == Kind::while_loop && i == 0) {
      require(have_one_type(operand, {.dtype = bool_}), "the first carry must be bool[]");
    }
    parameters.push_back(std::move(parameter));
  }
}

void LoopHead::require_input(const Definition& definition, int number) const {
  const Arguments in(definition);
  const Value& input = body.graph.values.back();
  in.require(number < std::ssize(parameters), "the loop has no operand for it");
  in.require(!input.dead, "that of a loop cannot be reusable");
  in.require(have_one_type(input, parameters[number]), "the loop gives it ",
             type_text(parameters[number]), ", not ", type_text(input));
}

void LoopHead::require_return(Word word, const std::vector<Word>& names, int inputs) const {
  word.require(inputs == std::ssize(parameters), "the body must have an input for each of the ",
               parameters.size(), " operands of its loop, but has ", inputs);
  const auto count = std::ssize(names);
  word.require(count > 0, "a body must return something");
  word.require(body.form.kind == Kind::while_loop ? count == body.carries : count >= body.carries,
               "the loop has carries=", body.carries, ", but its body returns ", count);
  for (int i = 0; i < count; ++i) {
    const Value& result = body.graph[body.graph.outputs[i]];
    if (i < body.carries) {
      names[i].require(have_one_type(result, parameters[i]), names[i].quoted(), " is ",
                       type_text(result), ", but its carry starts as ", type_text(parameters[i]));
    } else if (body.is_stacked(i)) {
      int64_t room = kMaxElements / body.form.steps;
      for (const int64_t extent : result.shape) room /= std::max<int64_t>(extent, 1);
      names[i].require(rank(result.shape) < kMaxRank && room > 0, "the stack of ",
                       names[i].quoted(), " would have more than ", kMaxRank,
                       " dims or 2^48 elements");
    }
  }
}

Value make_result(const Definition& definition, Ids operands, const Listing& listing) {
  Arguments in(definition);
  in.require(operands.size() == 1 && listing.graph[operands[0]].op == Op::loop,
             "it takes one operand, which is a loop");
  const Listing& body = listing.body_of(listing.graph[operands[0]]);
  const int number = count_of(in, "number", 0, std::ssize(body.graph.outputs) - 1);
  const Value& each = body.graph[body.graph.outputs[number]];
  Operation result{Op::result, each.dtype, each.shape, Numbered{number}};
  if (body.is_stacked(number)) result.shape = expr::stacked(body.form.steps, each.shape);
  in.finish(result);
  return {result, std::move(operands), definition.backward, false, definition.held};
}

}  // namespace lazyfuse::ir::lf

// The file as a whole: its encoding, its version, its names and its outputs.
#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <utility>

#include "ir/lf/lf.h"
#include "ir/lf/loops.h"
#include "ir/lf/primitives.h"
#include "ir/lf/syntax.h"
#include "lazyfuse/error.h"

namespace lazyfuse::ir {
namespace {

using lf::Line;
using lf::Word;

constexpr int kDeepestLoop = 64;

// What reading one graph or one body knows. A body sees no name from outside.
struct Block {
  Listing& listing;
  const lf::LoopHead* loop = nullptr;  // Whose body it is.
  int depth = 0;
  absl::flat_hash_map<std::string_view, Id> ids{};
  std::vector<int> lines{};  // By value.
  int inputs = 0;
  int checks = 0;

  Id find(Word name, bool may_be_loop = false) const {
    const auto found = ids.find(name.text);
    name.require(found != ids.end(), name.quoted(), " is not defined on an earlier line",
                 loop != nullptr ? " of this body" : "");
    name.require(may_be_loop || listing.graph[found->second].op != Op::loop, name.quoted(),
                 " is a loop, which only \"result\" can take");
    return found->second;
  }

  // Inputs, scalars and checks are numbered in the order of the file.
  void number(Value& value) {
    if (value.op == Op::input) value.attributes = Numbered{inputs++};
    if (value.op == Op::check_index) std::get<Bounds>(value.attributes).number = checks++;
    if (value.op == Op::scalar) {
      listing.scalars.push_back(value.as<Literal>().bits);
      value.attributes = Numbered{static_cast<int>(listing.scalars.size()) - 1};
    }
  }
};

// A value that names no file has its own line so far. That stays only if there is a path.
void fill_sources(Listing& listing, const std::string& path) {
  for (SourceLine& source : listing.sources) {
    if (source.file.empty()) source = {path, path.empty() ? 0 : source.line};
  }
  for (Listing& body : listing.bodies) fill_sources(body, path);
}

class Reader {
 public:
  Reader(std::string_view text, const std::string& path) : rest_(text), path_(path) {}

  Listing read() && {
    Listing listing;
    try {
      read_header();
      read_block({listing});
      const bool is_over = next_line().at_end();
      Word{line_}.require(is_over, "nothing may follow the \"return\" line");
    } catch (const lf::Mistake& mistake) {
      const auto starts_character = [](char c) { return (c & 0xc0) != 0x80; };
      const std::string_view before = line_.substr(0, mistake.where.data() - line_.data());
      const auto column = 1 + std::ranges::count_if(before, starts_character);
      throw ArgumentError(absl::StrCat(path_, path_.empty() ? "" : ":", line_number_, ":", column,
                                       ": ", mistake.cause));
    }
    fill_sources(listing, names_sources_ ? "" : path_);
    return listing;
  }

 private:
  // The next that holds anything, or at the end of the file one that is empty.
  Line next_line() {
    while (true) {
      line_ = rest_.substr(0, rest_.find_first_of("\r\n"));
      rest_.remove_prefix(line_.size());
      line_number_ = lines_ended_ + 1;
      const bool is_last = rest_.empty();
      if (!is_last) {
        rest_.remove_prefix(rest_.starts_with("\r\n") ? 2 : 1);
        ++lines_ended_;
      }
      const Line line(line_);
      if (is_last || !line.at_end()) return line;
    }
  }

  void read_header() {
    constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
    if (rest_.starts_with(kByteOrderMark)) rest_.remove_prefix(kByteOrderMark.size());
    const bool is_wide = rest_.substr(0, 4).find('\0') != std::string_view::npos;
    line_ = rest_;
    Word{rest_}.require(!is_wide, "this file is UTF-16 or not text; save it as UTF-8");

    Line line = next_line();
    const char* expected = "\"lazyfuse 1\", with which an .lf file starts";
    Word{line_}.require(!line.at_end(), "expected ", expected, ", but the file is empty");
    const Word first = line.word(expected);
    first.require(first.text == "lazyfuse", "expected ", expected, ", not ", first.quoted());
    const Word version = line.word("the format's version");
    version.require(version.integer() >= 1, "there is no version ", version.integer());
    version.require(version.integer() <= kLfVersion, "this file has version ", version.integer(),
                    " of the format and needs a newer lazyfuse; this one reads up to ", kLfVersion);
    version_ = version.integer();
    line.end();
  }

  void read_block(Block block) {
    while (true) {
      Line line = next_line();
      Word{line_}.require(!line.at_end(), "the file ends without a \"return\" line",
                          block.loop != nullptr ? " for the body of a loop" : "");
      const Word first = line.word("a name or \"return\"");
      if (first.text != "return" || line.at('=')) {
        define(line.definition(first), block);
        continue;
      }
      std::vector<Word> names;
      while (!line.at_end()) {
        block.listing.graph.outputs.push_back(block.find(names.emplace_back(line.word("a name"))));
      }
      if (block.loop != nullptr) block.loop->require_return(first, names, block.inputs);
      return;
    }
  }

  void define(const lf::Definition& definition, Block& block) {
    Listing& listing = block.listing;
    const Word name = definition.name;
    if (const auto found = block.ids.find(name.text); found != block.ids.end()) {
      name.fail(name.quoted(), " is already defined on line ", block.lines[found->second]);
    }
    const bool has_source = !definition.source.file.empty();
    listing.sources.push_back(has_source ? definition.source : SourceLine{"", line_number_});
    names_sources_ = names_sources_ || has_source;
    block.lines.push_back(line_number_);

    Value value = read_value(definition, block);
    block.number(value);
    const Id id = listing.graph.add(std::move(value));
    block.ids.emplace(name.text, id);
    if (block.loop != nullptr && listing.graph[id].op == Op::input) {
      block.loop->require_input(definition, block.inputs - 1);
    }
  }

  // For a loop, this goes on to the end of its body.
  Value read_value(const lf::Definition& definition, Block& block) {
    Listing& listing = block.listing;
    const Word op = definition.op;
    const bool is_loop = op.text == name(Op::loop);
    const bool is_result = op.text == name(Op::result);
    Ids operands;
    for (const Word each : definition.operands) operands.push_back(block.find(each, is_result));
    if (!is_loop && !is_result) return make_value(definition, std::move(operands), listing.graph);

    op.require(version_ >= 2, op.quoted(), " needs a file that starts with \"lazyfuse 2\"");
    if (is_result) return make_result(definition, std::move(operands), listing);
    op.require(block.depth < kDeepestLoop, "loops nest at most ", kDeepestLoop, " deep");
    lf::LoopHead loop(definition, operands, listing.graph);
    read_block({loop.body, &loop, block.depth + 1});
    const Numbered body{static_cast<int>(listing.bodies.size())};
    listing.bodies.push_back(std::move(loop.body));
    return {{.op = Op::loop, .attributes = body}, std::move(operands), definition.backward};
  }

  std::string_view rest_;
  const std::string& path_;
  std::string_view line_;
  int line_number_ = 1;
  int lines_ended_ = 0;
  int64_t version_ = 0;
  bool names_sources_ = false;
};

}  // namespace

Listing read_lf(std::string_view text, const std::string& path) {
  return Reader(text, path).read();
}

}  // namespace lazyfuse::ir

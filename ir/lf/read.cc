// The file as a whole: its encoding, its version, its names and its outputs.
#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <utility>

#include "ir/lf/lf.h"
#include "ir/lf/primitives.h"
#include "ir/lf/syntax.h"
#include "lazyfuse/error.h"

namespace lazyfuse::ir {
namespace {

using lf::Line;
using lf::Word;

class Reader {
 public:
  Reader(std::string_view text, const std::string& path) : rest_(text), path_(path) {}

  Listing read() && {
    try {
      read_header();
      read_body();
    } catch (const lf::Mistake& mistake) {
      const auto starts_character = [](char c) { return (c & 0xc0) != 0x80; };
      const std::string_view before = line_.substr(0, mistake.where.data() - line_.data());
      const auto column = 1 + std::ranges::count_if(before, starts_character);
      throw ArgumentError(absl::StrCat(path_, path_.empty() ? "" : ":", line_number_, ":", column,
                                       ": ", mistake.cause));
    }
    if (!path_.empty() && !names_sources_) {
      for (Id id = 0; id < listing_.graph.size(); ++id) listing_.sources[id] = {path_, lines_[id]};
    }
    return std::move(listing_);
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
    line.end();
  }

  void read_body() {
    while (true) {
      Line line = next_line();
      Word{line_}.require(!line.at_end(), "the file ends without a \"return\" line");
      const Word first = line.word("a name or \"return\"");
      if (first.text != "return" || line.at('=')) {
        define(line.definition(first));
        continue;
      }
      while (!line.at_end()) listing_.graph.outputs.push_back(find(line.word("a name")));
      break;
    }
    const bool is_over = next_line().at_end();
    Word{line_}.require(is_over, "nothing may follow the \"return\" line");
  }

  Id find(Word name) const {
    const auto found = ids_.find(name.text);
    name.require(found != ids_.end(), name.quoted(), " is not defined on an earlier line");
    return found->second;
  }

  void define(const lf::Definition& definition) {
    const Word name = definition.name;
    if (const auto found = ids_.find(name.text); found != ids_.end()) {
      name.fail(name.quoted(), " is already defined on line ", lines_[found->second]);
    }
    Ids operands;
    for (const Word operand : definition.operands) operands.push_back(find(operand));
    Value value = lf::make_value(definition, std::move(operands), listing_.graph);
    number(value);
    ids_.emplace(name.text, listing_.graph.add(std::move(value)));
    listing_.sources.push_back(definition.source);
    lines_.push_back(line_number_);
    names_sources_ = names_sources_ || !definition.source.file.empty();
  }

  // Inputs, scalars and checks are numbered in the order of the file.
  void number(Value& value) {
    if (value.op == Op::input) value.attributes = Numbered{inputs_++};
    if (value.op == Op::check_index) std::get<Bounds>(value.attributes).number = checks_++;
    if (value.op == Op::scalar) {
      listing_.scalars.push_back(value.as<Literal>().bits);
      value.attributes = Numbered{static_cast<int>(listing_.scalars.size()) - 1};
    }
  }

  std::string_view rest_;
  const std::string& path_;
  std::string_view line_;
  int line_number_ = 1;
  int lines_ended_ = 0;

  Listing listing_;
  absl::flat_hash_map<std::string_view, Id> ids_;
  std::vector<int> lines_;  // By value.
  bool names_sources_ = false;
  int inputs_ = 0;
  int checks_ = 0;
};

}  // namespace

Listing read_lf(std::string_view text, const std::string& path) {
  return Reader(text, path).read();
}

}  // namespace lazyfuse::ir

// The lines of an .lf file, taken apart but not yet understood.
#pragma once

#include <absl/strings/str_cat.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/lf/lf.h"

namespace lazyfuse::ir::lf {

struct Mistake {
  std::string_view where;  // A piece of the line that is being read.
  std::string cause;
};

// A piece of the file's text.
struct Word {
  std::string_view text;

  std::string quoted() const;
  int64_t integer() const;

  [[noreturn]] void fail(const auto&... cause) const {
    throw Mistake{text, absl::StrCat(cause...)};
  }
  void require(bool holds, const auto&... cause) const {
    if (!holds) fail(cause...);
  }
};

struct Attribute {
  Word name;
  Word value;               // "[" for a list.
  std::vector<Word> items;  // Those of a list.
};

struct Type {
  Word dtype;
  std::vector<Word> extents;
};

// NAME = OP OPERAND... ATTRIBUTE=VALUE... : TYPE @backward @held @"FILE":LINE
struct Definition {
  Word name;
  Word op;
  std::vector<Word> operands;
  std::vector<Attribute> attributes;
  std::optional<Type> type;
  bool backward = false;
  bool held = false;
  SourceLine source;
};

// Reads one line from left to right. Blanks and a comment count for nothing.
class Line {
 public:
  explicit Line(std::string_view text) : rest_(text) { skip_blanks(); }

  bool at_end() const { return rest_.empty(); }
  bool at(char symbol) const { return rest_.starts_with(symbol); }

  // Each of these throws Mistake if something else comes next.
  Word word(const char* expected);
  Definition definition(Word name);
  void end() const;

 private:
  void skip_blanks();
  Word take(size_t bytes);
  bool accept(char symbol);
  void expect(char symbol);
  [[noreturn]] void fail(const std::string& expected) const;

  std::vector<Word> list();
  Attribute attribute(Word name);
  SourceLine source_line();

  std::string_view rest_;
};

}  // namespace lazyfuse::ir::lf

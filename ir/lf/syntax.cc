#include "ir/lf/syntax.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>

#include <algorithm>
#include <limits>

namespace lazyfuse::ir::lf {
namespace {

bool is_in_word(char c) {
  return absl::ascii_isalnum(c) || std::string_view("%_.+-").find(c) != std::string_view::npos;
}

size_t word_length(std::string_view text) {
  return std::ranges::find_if_not(text, is_in_word) - text.begin();
}

}  // namespace

std::string Word::quoted() const {
  constexpr size_t kLongest = 60;
  return absl::StrCat("\"", absl::CHexEscape(std::string(text.substr(0, kLongest))),
                      text.size() > kLongest ? "...\"" : "\"");
}

int64_t Word::integer() const {
  const std::optional<Bits> number = parse_element(text, int64);
  require(number.has_value(), "expected an integer of at most 64 bits, not ", quoted());
  return static_cast<int64_t>(*number);
}

void Line::skip_blanks() {
  while (at(' ') || at('\t')) rest_.remove_prefix(1);
  if (at('#')) rest_ = rest_.substr(0, 0);
}

Word Line::take(size_t bytes) {
  const Word taken{rest_.substr(0, bytes)};
  rest_.remove_prefix(bytes);
  skip_blanks();
  return taken;
}

bool Line::accept(char symbol) {
  if (!at(symbol)) return false;
  take(1);
  return true;
}

void Line::expect(char symbol) {
  if (!accept(symbol)) fail(std::string{'"', symbol, '"'});
}

void Line::fail(const std::string& expected) const {
  const Word next{rest_.substr(0, std::max<size_t>(word_length(rest_), 1))};
  if (at_end()) next.fail("expected ", expected, ", but the line ends");
  if (!absl::ascii_isascii(rest_[0])) {
    next.fail("expected ", expected, ", not a character outside ASCII, such as a no-break space ",
              "or a typographic quote or dash");
  }
  next.fail("expected ", expected, ", not ", next.quoted());
}

Word Line::word(const char* expected) {
  const size_t length = word_length(rest_);
  if (length == 0) fail(expected);
  return take(length);
}

void Line::end() const {
  if (!at_end()) fail("the end of the line");
}

std::vector<Word> Line::list() {
  std::vector<Word> items;
  expect('[');
  while (!accept(']')) {
    items.push_back(word("an integer or \"]\""));
    if (!accept(',') && !at(']')) fail(R"("," or "]")");
  }
  return items;
}

Attribute Line::attribute(Word name) {
  if (!at('[')) return {name, word("a value"), {}};
  const Word bracket{rest_.substr(0, 1)};
  return {name, bracket, list()};
}

SourceLine Line::source_line() {
  size_t close = 1;
  while (close < rest_.size() && rest_[close] != '"') close += rest_[close] == '\\' ? 2 : 1;
  Word{rest_}.require(close < rest_.size(), "this path has no closing quote");
  const Word path = take(close + 1);
  SourceLine source;
  path.require(absl::CUnescape(std::string(path.text.substr(1, close - 1)), &source.file),
               R"(this path has an unknown escape; write a backslash as \\)");
  expect(':');
  const Word line = word("a line number");
  path.require(!source.file.empty(), "this path is empty");
  line.require(line.integer() >= 0 && line.integer() <= std::numeric_limits<int>::max(),
               line.quoted(), " is no line number");
  source.line = static_cast<int>(line.integer());
  return source;
}

Definition Line::definition(Word name) {
  Definition result;
  result.name = name;
  expect('=');
  result.op = word("a primitive");
  while (!at_end() && !at(':') && !at('@')) {
    const Word next = word("an operand, an attribute or \":\"");
    if (accept('=')) {
      result.attributes.push_back(attribute(next));
    } else {
      result.operands.push_back(next);
    }
  }
  if (accept(':')) result.type = Type{word("a dtype"), list()};
  while (accept('@')) {
    if (at('"')) {
      result.source = source_line();
      continue;
    }
    const char* expected = R"("backward", "held" or a path in quotes)";
    const Word note = word(expected);
    note.require(note.text == "backward" || note.text == "held", "expected ", expected, ", not ",
                 note.quoted());
    (note.text == "held" ? result.held : result.backward) = true;
  }
  end();
  return result;
}

}  // namespace lazyfuse::ir::lf

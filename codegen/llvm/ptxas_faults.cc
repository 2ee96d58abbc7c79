#include "codegen/llvm/ptxas_faults.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <absl/strings/substitute.h>

#include <array>
#include <vector>

#include "ir/check.h"

namespace lazyfuse::codegen {
namespace {

// What follows the start of an instruction.
using Words = std::array<absl::string_view, 3>;

std::string replace_each(absl::string_view ptx, absl::string_view start,
                         std::string (*replacement)(const Words&)) {
  std::string result;
  for (size_t at = 0; (at = ptx.find(start)) != std::string::npos;) {
    const size_t end = ptx.find(';', at);
    const std::vector<absl::string_view> words =
        absl::StrSplit(ptx.substr(at + start.size(), end - at - start.size()),
                       absl::ByAnyChar(" \t,}"), absl::SkipEmpty());
    ir::check(words.size() == 3, "an instruction has an unknown form");
    absl::StrAppend(&result, ptx.substr(0, at), replacement({words[0], words[1], words[2]}));
    ptx.remove_prefix(end + 1);
  }
  return absl::StrCat(result, ptx);
}

// ptxas 12.8 to 13.3 may drop an integer negation when it joins two of min or max into one
// instruction. It leaves ~x + 1 alone.
std::string negate_by_complement(const Words& words) {
  const auto [width, result, operand] = words;
  return absl::Substitute("\tnot.b$0 \t$1, $2;\n\tadd.s$0 \t$1, $1, 1;", width, result, operand);
}

// When the same versions move a word that `mov` splits in two, they may then look for its high half
// in the next register.
std::string split_by_shift(const Words& words) {
  const auto [low, high, word] = words;
  std::string text = "\t{ .reg .b32 shifted;";
  if (low != "_") absl::SubstituteAndAppend(&text, " cvt.u16.u32 $0, $1;", low, word);
  if (high != "_") {
    absl::SubstituteAndAppend(&text, " shr.u32 shifted, $1, 16; cvt.u16.u32 $0, shifted;", high,
                              word);
  }
  return text + " }";
}

}  // namespace

std::string avoid_ptxas_faults(const std::string& ptx) {
  return replace_each(replace_each(ptx, "\tneg.s", negate_by_complement), "\tmov.b32 \t{",
                      split_by_shift);
}

}  // namespace lazyfuse::codegen

#include "ir/kernel/pressure.h"

#include <algorithm>
#include <numeric>

namespace lazyfuse::ir {
namespace {

// A value that a loop uses, but does not compute, is needed until that loop ends.
std::vector<Reg> last_uses(const std::vector<Instruction>& body) {
  std::vector<Reg> ends(body.size());
  std::vector<Reg> open;
  for (Reg reg = 0; reg < std::ssize(body); ++reg) {
    if (opens_region(body[reg].code)) open.push_back(reg);
    if (body[reg].code != Code::end) continue;
    ends[open.back()] = reg;
    open.pop_back();
  }
  std::vector<Reg> last(body.size());
  std::iota(last.begin(), last.end(), 0);
  for (Reg reg = 0; reg < std::ssize(body); ++reg) {
    std::erase_if(open, [&](Reg loop) { return ends[loop] < reg; });
    for (const Reg operand : body[reg].operands) {
      const auto outermost = std::ranges::upper_bound(open, operand);
      last[operand] = std::max(last[operand], outermost == open.end() ? reg : ends[*outermost]);
    }
    if (body[reg].code == Code::loop) open.push_back(reg);
  }
  return last;
}

}  // namespace

// What all threads have alike lies in constant memory or uniform registers, and a bool_ in a
// predicate.
int register_pressure(const Kernel& kernel) {
  const std::vector<Instruction>& body = kernel.body;
  const std::vector<Reg> last = last_uses(body);
  std::vector<bool> is_uniform(body.size());
  std::vector<int> changes(body.size() + 1);
  for (Reg reg = 0; reg < std::ssize(body); ++reg) {
    const auto& [code, type, operands, immediate, op, aligned] = body[reg];
    is_uniform[reg] =
        info(code).kind == CodeInfo::Kind::pure && code != Code::thread_index &&
        std::ranges::all_of(operands, [&](Reg operand) { return is_uniform[operand]; });
    if (is_uniform[reg] || !has_result(code) || type.dtype == bool_) continue;
    const int lanes = code == Code::splat ? 1 : type.lanes;
    const auto words =
        static_cast<int>(ceil_div(lanes * std::max<int64_t>(element_size(type.dtype), 2), 4));
    changes[reg] += words;
    changes[last[reg]] -= words;
  }
  std::partial_sum(changes.begin(), changes.end(), changes.begin());
  return std::ranges::max(changes);
}

}  // namespace lazyfuse::ir

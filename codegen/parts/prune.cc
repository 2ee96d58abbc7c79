#include "codegen/parts/prune.h"

#include <algorithm>

namespace lazyfuse::codegen {
namespace {

using ir::Code;
using ir::Reg;

std::vector<bool> find_live(const std::vector<ir::Instruction>& body) {
  // Besides its operands, an instruction needs its region, a region its end, and a variable the
  // assignments to it.
  std::vector<absl::InlinedVector<Reg, 2>> also_needs(body.size());
  std::vector<Reg> open;
  std::vector<Reg> work;
  for (Reg reg = 0; std::cmp_less(reg, body.size()); ++reg) {
    if (!open.empty()) also_needs[reg].push_back(open.back());
    switch (body[reg].code) {
      case Code::loop:
      case Code::when: open.push_back(reg); break;
      case Code::end:
        also_needs[open.back()].push_back(reg);
        open.pop_back();
        break;
      case Code::assign: also_needs[body[reg].operands[0]].push_back(reg); break;
      case Code::store:
      case Code::async_copy:
      case Code::wait_copies:
      case Code::expect_panels:
      case Code::copy_panel:
      case Code::wait_panels:
      case Code::group_mma:
      case Code::wait_mma:
      case Code::prefetch:
      case Code::atomic:
      case Code::barrier:
      case Code::fence: work.push_back(reg); break;
      default: break;
    }
  }

  std::vector<bool> live(body.size());
  while (!work.empty()) {
    const Reg reg = work.back();
    work.pop_back();
    if (live[reg]) continue;
    live[reg] = true;
    work.insert(work.end(), body[reg].operands.begin(), body[reg].operands.end());
    work.insert(work.end(), also_needs[reg].begin(), also_needs[reg].end());
  }
  return live;
}

template <class T>
std::vector<T> picked(const std::vector<T>& all, const std::vector<size_t>& positions) {
  std::vector<T> some(positions.size());
  std::ranges::transform(positions, some.begin(), [&](size_t position) { return all[position]; });
  return some;
}

}  // namespace

Survivors prune(ir::Kernel& kernel) {
  const std::vector<bool> live = find_live(kernel.body);
  std::vector<ir::Instruction> old = std::exchange(kernel.body, {});
  std::vector<Reg> names(old.size());
  Survivors kept;
  for (size_t reg = 0; reg < old.size(); ++reg) {
    if (!live[reg]) continue;
    ir::Instruction& instruction = old[reg];
    for (Reg& operand : instruction.operands) operand = names[operand];
    if (instruction.code == Code::parameter) {
      kept.parameters.push_back(std::exchange(instruction.immediate, kept.parameters.size()));
    } else if (ir::info(instruction.code).names_array) {
      const size_t array =
          std::ranges::find(kept.arrays, instruction.immediate) - kept.arrays.begin();
      if (array == kept.arrays.size()) kept.arrays.push_back(instruction.immediate);
      instruction.immediate = array;
    }
    names[reg] = static_cast<Reg>(kernel.body.size());
    kernel.body.push_back(std::move(instruction));
  }
  kernel.arrays = picked(kernel.arrays, kept.arrays);
  kernel.parameters = picked(kernel.parameters, kept.parameters);
  return kept;
}

}  // namespace lazyfuse::codegen

#include "ir/kernel/launch_table.h"

#include <algorithm>
#include <limits>

#include "ir/check.h"

namespace lazyfuse::ir {

LaunchTable::LaunchTable(const Kernel& kernel) {
  const auto add = [&](int64_t bytes) {
    fields.push_back({static_cast<int>(round_up(record_bytes, bytes)), static_cast<int>(bytes)});
    record_bytes = fields.back().offset + fields.back().bytes;
  };
  for (const Array& array : kernel.arrays) {
    if (array.space != Space::shared) add(sizeof(uint64_t));
  }
  for (const DType dtype : kernel.parameters) add(element_size(dtype));
  add(sizeof(int32_t));
  record_bytes = static_cast<int>(round_up(record_bytes, sizeof(uint64_t)));
  capacity = std::min((kTableBytes - kFirstRecord) / record_bytes, kMostMembers);
}

Launch join_launches(std::span<const Launch* const> members) {
  Launch all{members[0]->kernel, 0, {{.value = members.size()}}};
  check(std::ssize(members) <= LaunchTable(all.kernel).capacity, "a combo overflows its table");
  uint64_t counters = 0;
  for (const Launch* member : members) {
    for (Argument argument : member->arguments) {
      if (argument.kind == Argument::Kind::counter) argument.value = counters++;
      all.arguments.push_back(argument);
    }
    all.arguments.push_back({.value = static_cast<uint64_t>(all.blocks)});
    all.blocks += member->blocks;
  }
  check(counters <= kMostMembers, "a combo has too many counters");
  check(all.blocks <= std::numeric_limits<int32_t>::max(), "a combo has too many blocks");
  all.kernel.has_table = true;
  return all;
}

std::vector<Field> fields_of(const Launch& launch) {
  std::vector<Field> fields;
  fields.reserve(launch.arguments.size());
  if (!launch.kernel.has_table) {
    for (int word = 0; word < std::ssize(launch.arguments); ++word) fields.push_back({8 * word, 8});
    return fields;
  }
  const LaunchTable table(launch.kernel);
  fields.push_back({0, sizeof(int32_t)});
  for (int record = LaunchTable::kFirstRecord; fields.size() < launch.arguments.size();
       record += table.record_bytes) {
    for (const auto [offset, bytes] : table.fields) fields.push_back({record + offset, bytes});
  }
  return fields;
}

}  // namespace lazyfuse::ir

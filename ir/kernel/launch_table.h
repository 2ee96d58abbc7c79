// A combo runs several launches of one kernel, its members, as one launch. Its only argument is a
// table: the number of members, and for each member its words and its first block. A block looks up
// its member, and then runs the kernel's body as if that member were the whole launch.
#pragma once

#include <span>
#include <vector>

#include "ir/kernel/kernel.h"

namespace lazyfuse::ir {

inline constexpr int kTableBytes = kFewParameterBytes;
inline constexpr int kMostMembers = 64;  // Each may need a counter of its own.

// Where a word goes, among the bytes that a launch passes.
struct Field {
  int offset = 0;
  int bytes = 0;
};

// The layout of a kernel's table, which begins with an int32 count.
struct LaunchTable {
  static constexpr int kFirstRecord = 8;

  explicit LaunchTable(const Kernel& kernel);

  std::vector<Field> fields;  // In a record. The last is the first block, an int32.
  int record_bytes = 0;
  int capacity = 0;  // In members.
};

// The members have equal kernels, fit their table, and touch nothing that another of them writes.
// The result's arguments are the table's fields, in order.
Launch join_launches(std::span<const Launch* const> members);

// One for each argument, whether or not the launch has a table.
std::vector<Field> fields_of(const Launch& launch);

}  // namespace lazyfuse::ir

// Kernel IR: what one thread of one block does, as structured SSA over short vectors. It holds
// no size: extents, offsets and callers' numbers are parameters. A CPU block has one thread.
#pragma once

#include <absl/container/inlined_vector.h>

#include <array>
#include <string>
#include <vector>

#include "ir/op.h"
#include "ir/shape.h"
#include "ir/target.h"

namespace lazyfuse::ir {

struct Type {
  DType dtype = int32;
  int lanes = 1;  // A power of two.

  bool operator==(const Type&) const = default;
};

using Reg = int;  // An instruction's result, named by its position in Kernel::body.

// A register is visible from its instruction to the end of the enclosing region. Indices count
// elements, and are int32 or int64.
enum class Code : uint8_t {
  parameter,  // Number `immediate` of Kernel::parameters.
  constant,   // The bits in `immediate`, in every lane.
  compute,    // The elementwise `op`, with its meaning in ops.def. All operands have equal lanes.
  thread_index,  // int32.
  block_index,   // int32.

  lane_index,  // 0, 1, 2, ... in an integer vector.
  splat,       // Its scalar operand in every lane.
  extract,     // As many lanes of its operand as the type has, from lane `immediate` on.
  pack,        // A vector of its scalar operands.
  interleave,  // The lanes of two vectors of one type, in turn.
  regroup,     // The same bytes in lanes of another size, as if they went through memory.

  // These name an array in `immediate`. With a scalar index, a vector covers consecutive
  // elements; with a vector index, each lane has its own.
  load,   // Operands: index.
  store,  // Operands: index, value.
  // Starts to copy from an input to a shared array, without passing through a register. Operands:
  // the index in the shared array, the `load` of the input, and a scalar bool_, without which it
  // copies zeros. That load must be the instruction just before, and has no other use. The elements
  // are undefined until a `wait_copies`.
  async_copy,
  prefetch,  // A hint that an input's element will be loaded soon. Operands: a scalar index.
  // PTX's ldmatrix: a warp loads four 8 by 8 matrices of 16-bit words from a shared array. The
  // operand of thread 8m + r is the index of row r of matrix m, which is 16 aligned bytes. Thread
  // 4r + c gets words 2c and 2c + 1 of row r of each matrix.
  load_matrices,
  load_transposed,  // As load_matrices, but the thread gets those words of column r.
  // A uint64 that shows a `group_mma` 16 steps of a factor, which lies in a shared array as panels.
  // Operands: the index that its first element would have without the swizzle, which must be in the
  // first of 8 lines, and a constant: how far apart the panels are. The lines run along the inner
  // dim, and one panel has all that is needed.
  panels,
  transposed_panels,  // The same, but the lines run along the outer dim, through several panels.
  // TMA, by which one thread fills whole panels. It first says how many bytes will arrive at a
  // signal, in `immediate`, and then starts those copies. Operands: the signal's int32 number.
  expect_panels,
  // Operands: the panel's index in the shared array, the signal, a constant that names a tensor
  // map, and the four int32 coordinates of the first element. What lies outside the tensor is 0.
  copy_panel,
  // All threads wait for the bytes. A barrier must come before the signal is used again. Operands:
  // the signal, and an int32 whose last bit is that of the number of earlier waits for it.
  wait_panels,
  // Waits until an element of an exchange array is not 0, and gives it. Only a block that started
  // earlier is sure to get round to storing it. Orders nothing. Operands: a scalar index.
  await,
  // Combines an integer into an element by `op`: add, min or max. Operands: a scalar index and the
  // integer. Gives the old value, and orders nothing.
  atomic,

  variable,  // Mutable: only `read`, `assign` and `group_mma` name it. Operands: its first value.
  read,      // Operands: variable.
  assign,    // Operands: variable, value.

  // Each of these opens a region that an `end` closes.
  loop,  // Operands: scalar begin, end and positive step, of one signed type. Gives the counter.
  when,  // Operands: a scalar bool_.
  end,

  // The next seven exist only on a GPU.
  barrier,  // Waits for every thread of the block, and all of them must reach it.
  // Gives another thread's value. The whole warp must reach it. Operands: a scalar of any dtype,
  // and the int32 number of that thread in the warp.
  shuffle,
  // A uint32 whose bit n is the scalar bool_ operand of thread n. The whole warp must reach it.
  ballot,
  count_ones,  // The int32 number of bits that are set in a scalar uint32.
  // A warp's a * b + sums on tensor cores. Operands: 16 bytes of a (16 rows), 8 bytes of b (8
  // columns) and 4 sums, float32 for 16-bit floats and int32 for int8 and uint8. The inner dim has
  // 32 bytes. Thread 4r + c holds its 4-byte words c and c + 4: of rows r and r + 8 in the order
  // (r, c), (r + 8, c), (r, c + 4), (r + 8, c + 4), and of column r. Its sums are columns 2c and
  // 2c + 1 of row r, and then of row r + 8.
  mma,
  // PTX's wgmma, which only sm_90 has. Each four warps start to multiply 64 rows of 16-bit floats.
  // Operands: a variable of 4 sums for each 8 columns, and then the two factors of each step. The
  // right one is in panels. The left one is too, or in registers. Each warp has 16 of the rows, in
  // the order of `mma`. With Op::add it adds to the sums, and otherwise it replaces them. Only
  // another `group_mma` may touch those before a `wait_mma` of 0.
  group_mma,
  wait_mma,  // Waits until all but the last `immediate` group_mmas have finished.
  // A CPU's a * b + sums on a whole register. Each uint32 of a and b is two factors, whose products
  // go into one sum, the upper first: int16 for int32 sums, and bfloat16 for float32 sums. The
  // latter needs Target::has_dot_products, and takes any denormal factor or sum for 0.
  dot,

  // The thread's `async_copy`s since its last wait are one batch. Waits until all but the last
  // `immediate` batches have finished.
  wait_copies,
  fence,  // Orders this thread's global accesses for every other block (acquire and release).
};

struct CodeInfo {
  enum class Kind : uint8_t {
    pure,    // Its result depends on its operands alone.
    value,   // It has a result, which may depend on when it runs.
    effect,  // It has no result.
  };

  const char* name;
  Kind kind;
  int operands;  // Or OpInfo::kVaries.
  bool names_array = false;
  int lowest_sm = 0;  // The oldest GPU that has it, or 0 if the CPU has it too.
};

CodeInfo info(Code code);
inline bool has_result(Code code) { return info(code).kind != CodeInfo::Kind::effect; }
constexpr bool opens_region(Code code) { return code == Code::loop || code == Code::when; }

struct Instruction {
  Code code = Code::constant;
  Type type{};  // Of the result, if there is one.
  absl::InlinedVector<Reg, 4> operands{};
  uint64_t immediate = 0;
  Op op = Op::identity;
  bool aligned = false;  // The scalar index of a load or store is a multiple of its lanes.

  bool operator==(const Instruction&) const = default;
};

// Every array starts at a multiple of this many bytes, but for a counter. No two overlap, but
// for an output and an `overwritable` input.
inline constexpr int kArrayAlignment = 64;

// A panel is lines of so many 16-bit floats. Its swizzle puts the vector v of 16 bytes in line n at
// v ^ (n % 8), so that 8 lines of a column lie in different banks.
inline constexpr int kPanelWidth = 64;
inline constexpr int kWarpGroup = 4 * kWarpSize;

enum class Space : uint8_t {
  input,     // Global memory that this launch only reads.
  output,    // Global memory that this launch only writes.
  streamed,  // An output that a CPU writes past its caches, since it would not stay in them.
  updated,   // Global memory that holds values already, which this launch changes.
  exchange,  // Global memory through which blocks talk: every access is volatile.
  shared,    // Belongs to the block, and starts undefined. On the CPU, the stack.
};

struct Array {
  Space space = Space::input;
  DType dtype = float32;
  int64_t size = 0;  // In elements, of a shared array.
  // An input that may also be an output. The thread that stores an element there is the only one
  // that needs what it held, and loads that first.
  bool overwritable = false;
  // A shared array that, with those after it, takes the memory of all those before it, once the
  // block is done with them.
  bool takes_over = false;

  bool operator==(const Array&) const = default;
};

// The words that describe a view of 16-bit floats to Code::copy_panel. A panel is kPanelWidth
// neighbours along the first dim, in so many lines along the second.
struct TensorMap {
  static constexpr int kRank = 4;
  static constexpr int kEncodedBytes = 128;  // In the driver's form, which is what a kernel takes.
  static constexpr int kAlignment = 64;      // Of that form.

  uint64_t address;
  uint64_t offset;  // This and the strides count bytes, and are multiples of 16.
  std::array<uint64_t, kRank> extents;
  std::array<uint64_t, kRank - 1> strides;  // Of all dims but the first, which is dense.
  uint64_t lines;
};
inline constexpr int kTensorMapWords = sizeof(TensorMap) / sizeof(uint64_t);

// A launch passes one 64-bit word for each global array, its address, in order, then one for each
// parameter, its Bits, and then its tensor maps. On the CPU the entry is void(const uint64_t*
// words, int32_t block); on a GPU each word or map is an argument of its own, as wide as its type.
struct Kernel {
  std::string name;  // The entry's symbol.
  int threads = 1;   // In a block.
  std::vector<Array> arrays;
  std::vector<DType> parameters;
  std::vector<Instruction> body;
  int tensor_maps = 0;
  int signals = 0;             // PTX's mbarriers. They lie before the shared arrays.
  int resident_blocks = 0;     // If set, registers are rationed so that so many blocks run at once.
  bool has_table = false;      // It serves a combo: see launch_table.h.
  bool starts_early = false;   // Its blocks may start, and wait, while the last kernel still runs.
  bool calls_library = false;  // If set there is no body: cuBLASLt takes the launch's words.

  bool operator==(const Kernel&) const = default;
};

bool has_group_mma(const Kernel& kernel);
// How many of the operands of a `group_mma` are its sums.
int count_sums(const Kernel& kernel, const Instruction& group_mma);

int shared_alignment(const Kernel& kernel);  // A swizzle goes by the address.
// Where a shared array starts in the block's shared memory, which a GPU launch sizes dynamically.
int64_t shared_offset(const Kernel& kernel, int array);
int64_t shared_bytes(const Kernel& kernel);

int64_t parameter_bytes(const Kernel& kernel);  // Of a launch on a GPU.

void verify(const Kernel& kernel);
// Also throws if the target lacks one of its instructions, or has no room for it.
void verify(const Kernel& kernel, const Target& target);
std::string to_string(const Kernel& kernel);           // Equal exactly for equal kernels.
std::string to_string(const Kernel& kernel, Reg reg);  // "%3 = add %1 %2 : float32 x 4"

// Where one word of a launch comes from.
struct Argument {
  enum class Kind : uint8_t {
    buffer,   // The address of value number `value` of the plan's graph.
    scratch,  // The address of `value` undefined bytes that live as long as the launch.
    zeros,    // The same, but the bytes start as 0.
    counter,  // The address of uint32 number `value`: it starts as 0, and the kernel resets it.
    fault,    // The address of the uint64 to which check number `value` reports a bad index.
    scalar,   // The caller's scalar number `value`.
    number,   // `value` itself.
  };
  Kind kind = Kind::number;
  uint64_t value = 0;
};

// A kernel, and the sizes with which one plan runs it. Blocks run in any order, or at once.
struct Launch {
  Kernel kernel;
  int64_t blocks = 1;  // In [1, 2^31).
  std::vector<Argument> arguments;
};

}  // namespace lazyfuse::ir

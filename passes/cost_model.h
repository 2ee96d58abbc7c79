// The estimates of what pays that fusion and splitting use. Work counts instructions for one
// element, from ir::OpInfo. An H100 runs about ten in the time that it moves a byte, a CPU about
// five.
#pragma once

#include <cstdint>

#include "ir/graph/graph.h"
#include "ir/index/access.h"
#include "ir/index/product.h"
#include "ir/target.h"

namespace lazyfuse::passes {

// How many of its reads first test, clamp or divide their place. They are quick to run, but the
// time to compile a kernel grows faster than their number.
int64_t guards_of(const ir::Graph& graph, const ir::Value& value);

// Whether a value is a cast to more bytes, or to fewer.
bool widens(const ir::Graph& graph, ir::Id id);
bool narrows(const ir::Graph& graph, ir::Id id);

// Whether a value that is needed more than once is better stored than computed again, given the
// work of computing it from memory and the bytes that this reads.
bool is_worth_storing(const ir::Value& value, int64_t work, int64_t bytes_read);

// The same for a value that is needed at so many stages, each of which would read those bytes.
bool is_worth_passing_on(const ir::Value& value, int64_t bytes_read, int stages);

// The same for a value that a broadcast would compute so many times over.
bool is_worth_tabling(const ir::Value& value, int64_t work, int64_t times,
                      const ir::Target& target);

// For how many of those times it counts that a value is repeated along the last dims.
int64_t cost_of_run(int64_t length, const ir::Target& target);

// The same for a map of a reduction's results, which that kernel can compute without a launch.
bool is_worth_finishing(const ir::Value& broadcast, int64_t work, const ir::Target& target);

// The same for a pad that so many taps read, each of which would test and clamp its place.
bool is_worth_padding(const ir::Value& pad, double taps, const ir::Target& target);

// Whether so many reductions find the least keys of these lines sooner than sorting them does.
bool minima_pay(const ir::Value& keys, const ir::Runs& runs, const ir::Target& target);

// Whether a value is large enough to repay the code for each of its pieces.
bool pays_to_unroll(const ir::Value& value, const ir::Target& target);

// The longest axis of a reduction that is unrolled. Its terms are `repeats` times as many as
// the elements that they are made of. The more those are, the less the order of its loads matters.
int64_t longest_unrolled_axis(bool is_last_dim, int64_t repeats, const ir::Target& target);

using ir::kMostPieces;
inline constexpr int kMostBands = 8;        // Of a concat or a pad.
inline constexpr int kNarrowBand = 64;      // Under this, a warp's vectors span several.
inline constexpr int kShortestCpuRow = 8;   // That fills a vector.
inline constexpr int kLongCpuRow = 32;      // That vectors mostly cover.
inline constexpr int kLongestCpuAxis = 12;  // Of the last dims that are unrolled.

// Into how many parts to split a reduction; less than 2 leaves it whole. Thread counts play no
// part, since the answer decides the order of accumulation.
int64_t parts_for(const ir::Rows& rows, const ir::Target& target);

// The same for each group of a scatter of that many values, whose parts have bins of their own. It
// is 0 if those do not pay.
int64_t parts_for(const ir::Value& scatter, int64_t groups, int64_t values,
                  const ir::Target& target);

// Whether a CPU's scatter of these values has too few tasks for its threads, and is worth a launch.
bool scatters_serially(const ir::Value& values);
// Whether it has that, or rows that cut its vectors short. It then computes only so much for each.
bool scatters_slowly(const ir::Value& values);
inline constexpr int64_t kMostSerialWork = 24;

// Whether a GPU combines so many floats sooner as integers than by sorting their positions.
bool atomics_pay(const ir::Value& scatter, int64_t values, int64_t positions);
// Whether it sums them sooner in one pass, with so many words for each bin, than in several.
bool exact_sums_pay(const ir::Value& scatter, int64_t values, int64_t words);

// Whether a GPU sorts these lines sooner by so many digits than by merging.
bool digits_pay(const ir::Lines& lines, int digits, const ir::Target& target);

// Whether so many floats would be gone from the caches before the next kernel reads them.
bool outgrows_chip(int64_t elements, const ir::Target& target);

// Whether so many items give a batch kernel enough blocks.
bool fills_device(int64_t items, const ir::Target& target);
inline constexpr int64_t kMostElementsInTable = 1 << 16;  // That may be computed early.

// A stencil writes each stage out several times, and must promise to repay compiling that.
inline constexpr int kMostStages = 8;
inline constexpr int kCopiesOfStage = 4;
inline constexpr double kMarginOfStages = 1.1;

// Whether cuBLASLt beats the generated kernel at a product of such factors alone.
bool library_pays(const ir::ProductSizes& sizes, DType dtype);
// Whether it still does if it needs `unfused_bytes` more to be written and read back.
bool library_pays(const ir::ProductSizes& sizes, DType dtype, int64_t unfused_bytes,
                  const ir::Target& target);

// Whether loading a factor in vectors gains a product more than a copy of so many elements costs.
bool copy_pays(const ir::ProductSizes& sizes, int64_t elements, const ir::Target& target);

// Whether Code::group_mma, which only takes factors that are copied, repays storing so many
// elements.
bool plain_factor_pays(const ir::ProductSizes& sizes, int64_t elements);

// Whether a product is so much larger than its factors that nests may compute it for each reader.
bool is_square(const ir::Value& product, int64_t inner, const ir::Target& target);
inline constexpr int64_t kWidestNest = 256;  // Of such an inner dim, and of a nest's result.

// Such products and their maps, as nests would have them.
struct NestedSquare {
  int64_t elements = 0;  // Of one product.
  DType dtype = float32;
  int64_t inner = 0;  // The longest.
  int nests = 0;
  int64_t fewest_blocks = INT64_MAX;  // Of any of the nests.
  bool is_narrow = true;              // All the factors have 16 bits.
};
bool nests_pay(const NestedSquare& square, const ir::Target& target);

// Whether each nest had better compute a mask or a bias again, even if the rules above would store
// it.
bool is_worth_repeating_in_nests(const ir::Value& value, int64_t work, const ir::Target& target);

// These bound the time to compile a kernel, its registers and its parameters.
struct CodeLimits {
  int64_t work_in_root = 768;
  int64_t work_in_kernel = 4096;
  int64_t guards_in_root = 48;
  int64_t guards_in_kernel = 96;

  CodeLimits halved() const;  // But with room for any one op.
  bool operator==(const CodeLimits&) const = default;
};
inline constexpr size_t kMostBuffersInKernel = 64;

// A loop that is written out has many roots of one form. A kernel that holds several turns is slow
// to compile, and unlike the next. One that holds a single turn serves them all.
inline constexpr int kFewestRootsToShareCode = 8;
inline constexpr int64_t kLeastWorkToShareCode = 1024;  // Of them all.
inline constexpr int64_t kMostRepeatedWork = 96;
inline constexpr int64_t kWorkOfAnyRoot = 24;

// In a simulation that is written out, each step stores what it passes on, unless that is as cheap
// as a product of two tensors. All steps then have the same roots. A short one has few kernels to
// compile anyway, and saves launches by joining its steps.
inline constexpr int kFewestStepsInRecurrence = 32;
inline constexpr int64_t kMostReadsInRecurrence = 2;

// Each mix of ragged pieces in a concat would be a kernel of its own. Where the pieces are many and
// small, they are stored first.
inline constexpr size_t kFewestPiecesToStore = 8;
inline constexpr int64_t kMostElementsInSmallConcat = 1 << 16;

// A map of a product's operand is stored unless it is as cheap as a scaling.
inline constexpr int64_t kMostWorkInFactor = 4;
// One that widens its data, as the unpacking of weights does, may do more if a single tile needs
// it.
inline constexpr int64_t kMostWorkToUnpack = 16;
inline bool fits_one_tile(int64_t side, const ir::Target& target) {
  return side <= (target.is_gpu() ? 64 : 128);
}
inline constexpr int64_t kLeastTermsToRepayLaunch = int64_t{1} << 18;

// Kernels that share no data merge only while a launch is a good part of their time.
inline constexpr int64_t kMostElementsToShareLaunch = int64_t{1} << 21;

// A combo is one more kernel to compile, and its members' temporaries are all alive at once.
inline constexpr size_t kFewestKernelsInCombo = 4;
inline constexpr int64_t kMostTemporaryBytesInCombo = int64_t{256} << 20;

// One block may take a reduction of everything, so that its readers can follow in the same launch.
inline constexpr int64_t kLongestLoneRow = 65536;

}  // namespace lazyfuse::passes

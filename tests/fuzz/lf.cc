// A text is refused with ArgumentError, or else is a valid graph that prints and parses to itself.
#include "ir/lf/lf.h"

#include "ir/check.h"
#include "lazyfuse/error.h"

using namespace lazyfuse;

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  ir::Listing listing;
  try {
    listing = ir::read_lf({data, size});
  } catch (const ArgumentError&) {
    return 0;
  }
  if (listing.bodies.empty()) ir::verify(listing.graph);
  const std::string text = ir::to_lf(listing);
  ir::check(ir::to_lf(ir::read_lf(text)) == text, "the graph has changed");
  return 0;
}

#include "ir/check.h"

#include <absl/strings/str_cat.h>

#include <string>

#include "lazyfuse/error.h"

namespace lazyfuse::ir {

void fail(std::string_view what, std::source_location where) {
  throw Error(absl::StrCat("internal error in lazyfuse: ", std::string(what), " (",
                           where.file_name(), ":", where.line(), ")"));
}

}  // namespace lazyfuse::ir

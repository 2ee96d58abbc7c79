#include "frontend/inspect/golden.h"

#include <algorithm>
#include <filesystem>
#include <iostream>
#include <vector>

#include "frontend/explainer.h"
#include "frontend/inspect/system.h"
#include "frontend/inspect/wording.h"
#include "frontend/settings.h"
#include "lazyfuse/error.h"
#include "tools/commands.h"

namespace lazyfuse::tools {
namespace {

namespace fs = std::filesystem;

// A folder without graphs is an error, so that a wrong path cannot pass.
std::vector<fs::path> graphs_in(const fs::path& folder) {
  if (!is_directory(folder)) throw ArgumentError(folder.native() + " is not a folder");
  std::vector<fs::path> files;
  for (const fs::path& file : fs::recursive_directory_iterator(folder)) {
    if (file.extension() == ".lf" && !is_directory(file)) files.push_back(file);
  }
  if (files.empty()) throw ArgumentError(folder.native() + " holds no .lf file");
  std::ranges::sort(files);
  return files;
}

}  // namespace

bool golden(const GoldenRequest& request) {
  const ir::Target target = inspect::named_target(request.target);
  const std::vector<fs::path> files = graphs_in(request.folder);
  // A wrong file stops this before anything is written.
  const frontend::FusionScope fused(true);
  std::vector<ir::Plan> plans;
  for (const fs::path& file : files) {
    const ir::Listing listing = ir::read_lf(inspect::read_file(file), file);
    plans.push_back(frontend::explain_listing(listing, request.target)->plan);
  }

  int64_t changed = 0;
  for (size_t i = 0; i < files.size(); ++i) {
    const fs::path pinned = fs::path(files[i]).replace_extension(".txt");
    const std::string diff = inspect::diff_from_golden(pinned, plans[i]);
    if (diff.empty()) continue;
    ++changed;
    std::cout << (exists(pinned) ? diff : "no plan was pinned in " + pinned.native() + "\n");
    if (request.update) inspect::write_golden(pinned, plans[i]);
  }
  std::cout << inspect::counted(std::ssize(files), "graph") << " for "
            << inspect::target_name(target) << ", " << changed
            << (request.update ? " updated" : " changed")
            << (changed == 0 || request.update ? "\n" : "; to accept that, add --update\n");
  return changed == 0 || request.update;
}

}  // namespace lazyfuse::tools

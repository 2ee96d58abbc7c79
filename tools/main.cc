#include <CLI/CLI.hpp>
#include <iostream>

#include "frontend/inspect/explanation.h"
#include "tools/commands.h"

namespace {

using namespace lazyfuse::tools;

constexpr int kDiffers = 1;
constexpr int kFailed = 2;

int run(int argc, char** argv) {
  CLI::App app("Shows, checks and pins how lazyfuse fuses a graph.", "lazyfuse");
  app.footer(
      "To get the graphs of a program, run it with LAZYFUSE_DUMP=FOLDER.\n"
      "The exit status is 1 if check or golden finds a difference, and 2 after an error.");
  app.set_version_flag("--version", "lazyfuse " LAZYFUSE_VERSION);
  app.require_subcommand(0, 1);
  const CLI::IsMember targets(lazyfuse::inspect::target_names());
  bool agrees = true;

  ExplainRequest to_explain;
  CLI::App* command =
      app.add_subcommand("explain", "Show the kernels of a graph, and what cuts them");
  command->add_option("file", to_explain.file, "An .lf file")->required();
  command
      ->add_option("--target", to_explain.target, "Needs no GPU; the default device unless given")
      ->check(targets);
  command->add_option("--format", to_explain.format, "svg needs Graphviz")
      ->check(CLI::IsMember({"text", "dot", "svg", "html", "llvm", "ptx"}))
      ->capture_default_str();
  command->add_flag("--lines", to_explain.source_lines, "Name source lines in the text too");
  command->callback([&] { explain(to_explain); });

  CheckRequest to_check;
  command = app.add_subcommand("check", "Compare and time a graph fused and unfused");
  command->add_option("file", to_check.file, "An .lf file")->required();
  command->add_option("--seed", to_check.seed, "Of the random inputs")->capture_default_str();
  command
      ->add_option("--tolerance", to_check.tolerance,
                   "The relative error allowed after a float sum")
      ->check(CLI::Range(0.0, 1e300).description(""));
  command->callback([&] { agrees = check(to_check); });

  GoldenRequest to_pin;
  command = app.add_subcommand("golden", "Compare the plan of each NAME.lf with NAME.txt");
  command->add_option("folder", to_pin.folder, "Searched with its subfolders")->required();
  command->add_option("--target", to_pin.target, "Needs no GPU")
      ->check(targets)
      ->capture_default_str();
  command->add_flag("--update", to_pin.update, "Write the plans that differ or are missing");
  command->callback([&] { agrees = golden(to_pin); });

  app.add_subcommand("info", "Show versions, devices and the cache")->callback(info);

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kFailed;
  }
  if (app.get_subcommands().empty()) {
    std::cerr << app.help();
    return kFailed;
  }
  if (!std::cout.flush()) throw std::runtime_error("cannot write the output");
  return agrees ? 0 : kDiffers;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "lazyfuse: " << error.what() << "\n";
    return kFailed;
  }
}

// Continues a text with GPT-2, or fine-tunes it. The text goes to standard output, and figures to
// standard error.
#include <lazyfuse/lazyfuse.h>

#include <CLI/CLI.hpp>
#include <chrono>
#include <filesystem>
#include <iomanip>
#include <iostream>

#include "common/json_file.h"
#include "common/tokenizer.h"
#include "model.h"
#include "train.h"

namespace {

using namespace lazyfuse;
namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;
using Milliseconds = std::chrono::duration<double, std::milli>;

constexpr int kWarmTokens = 2;  // These compile kernels, and are not measured.

struct Options {
  fs::path folder;
  std::string prompt = "The best way to learn a new language is";
  int tokens = 50;
  double temperature = 0;
  uint64_t seed = 0;
  bool ids = false;
  Training training;
};

// The largest of the logits plus Gumbel noise is a draw from their softmax.
Tensor choose(const Tensor& logits, double temperature) {
  if (temperature == 0) return argmax(logits);
  return argmax(logits.to(float32) - temperature * log(-log(rand(logits.shape()))));
}

// What the tokens after the first few cost.
class Meter {
 public:
  void add(Milliseconds launching, Milliseconds waiting) {
    if (++tokens_ <= kWarmTokens) {
      reset_peak_bytes();
      warm_ = stats();
      return;
    }
    launching_ += launching;
    waiting_ += waiting;
  }

  void report(std::ostream& out) const {
    const int count = tokens_ - kWarmTokens;
    if (count <= 0) return;
    const Stats now = stats();
    out << std::fixed << std::setprecision(3) << "over the last " << count << " tokens on "
        << default_device() << ":\n  ms a token: " << (launching_ + waiting_).count() / count
        << "\n  of that, launching (on the CPU, running too): " << launching_.count() / count
        << "\n  launches a token: " << (now.kernels_launched - warm_.kernels_launched) / count
        << "\n  kernels compiled: " << now.kernels_compiled - warm_.kernels_compiled
        << "\n  most bytes beyond the weights and the cache: "
        << now.peak_bytes - warm_.bytes_in_use << "\n";
  }

 private:
  int tokens_ = 0;
  Stats warm_{};
  Milliseconds launching_{}, waiting_{};
};

void run(const Options& options) {
  const auto [config, end_of_text] =
      read_json(options.folder / "config.json", [](const nlohmann::json& file) {
        return std::pair(
            Gpt2::Config{file.at("n_layer"), file.at("n_head"), file.at("layer_norm_epsilon")},
            file.at("eos_token_id").get<int64_t>());
      });
  const Tokenizer tokenizer = read_json(options.folder / "tokenizer.json",
                                        [](const nlohmann::json& file) { return Tokenizer(file); });
  Gpt2 model(load_weights(options.folder), config);
  manual_seed(options.seed);
  if (!options.training.text.empty()) {
    return fine_tune(std::move(model), tokenizer, options.folder, options.training);
  }

  std::vector<int64_t> fresh = tokenizer.encode(options.prompt);
  if (fresh.empty()) fresh = {end_of_text};  // It also begins a text.
  if (std::ssize(fresh) + options.tokens > model.capacity()) {
    throw std::runtime_error("the prompt has " + std::to_string(fresh.size()) + " tokens, and " +
                             std::to_string(options.tokens) + " more would pass the model's " +
                             std::to_string(model.capacity()));
  }
  const auto print = [&] {
    for (const int64_t token : fresh) {
      std::cout << (options.ids ? std::to_string(token) + ' ' : tokenizer.decode(token));
    }
    std::cout.flush();
  };

  print();
  const auto next_token =
      compile([&](const Gpt2& gpt2, const Tensor& tokens, Gpt2::Cache& cache, int64_t span) {
        return choose(gpt2.feed(tokens, cache, span), options.temperature);
      });
  Gpt2::Cache cache = model.empty_cache();
  int64_t length = 0;
  Meter meter;
  for (int i = 0; i < options.tokens; ++i) {
    const auto start = Clock::now();
    length += std::ssize(fresh);
    const Tensor next =
        next_token(model, from_data(fresh, {fresh.size()}), cache, model.span_for(length));
    const auto launched = Clock::now();
    fresh = {next.item<int64_t>()};
    meter.add(launched - start, Clock::now() - launched);
    if (fresh[0] == end_of_text) break;
    print();
  }
  std::cout << '\n';
  meter.report(std::cerr);
}

}  // namespace

int main(int argc, char** argv) try {
  Options options;
  CLI::App app("Continues a text with GPT-2, or fine-tunes it.");
  app.option_defaults()->always_capture_default();
  app.add_option("folder", options.folder,
                 "Holds config.json, tokenizer.json and model.safetensors")
      ->required();
  CLI::Option* prompt = app.add_option("prompt", options.prompt, "The text to continue");
  app.add_option("--tokens", options.tokens, "The most tokens to add")
      ->check(CLI::Range(0, INT_MAX));
  app.add_option("--temperature", options.temperature, "0 takes the likeliest token")
      ->check(CLI::Range(0.0, 100.0));
  app.add_option("--seed", options.seed, "For a temperature above 0, and for training");
  app.add_flag("--ids", options.ids, "Print the tokens' numbers instead of text");

  Training& training = options.training;
  CLI::Option* train =
      app.add_option("--train", training.text, "Fine-tune on this text file instead")
          ->check(CLI::ExistingFile)
          ->excludes(prompt);
  train->needs(app.add_option("--save", training.result, "A new folder for the fine-tuned model")
                   ->needs(train));
  const CLI::Range positive(1, INT_MAX);
  app.add_option("--steps", training.steps, "Of training")->check(positive)->needs(train);
  app.add_option("--batch", training.batch, "The pieces of text in a step")
      ->check(positive)
      ->needs(train);
  app.add_option("--length", training.length, "The tokens in a piece")
      ->check(positive)
      ->needs(train);
  app.add_option("--rate", training.rate, "The highest learning rate")
      ->check(CLI::Range(0.0, 1.0))
      ->needs(train);
  app.add_flag("--bfloat16", training.bfloat16, "Train with products in bfloat16")->needs(train);
  CLI11_PARSE(app, argc, argv);
  run(options);
} catch (const std::exception& error) {
  std::cerr << "gpt2: " << error.what() << "\n";
  return 1;
}

// Chats with a Llama. Each line of standard input is a message, and the replies go to standard
// output as they grow. Figures go to standard error.
#include <lazyfuse/lazyfuse.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <filesystem>
#include <iostream>

#include "common/json_file.h"
#include "common/tokenizer.h"
#include "model.h"

namespace {

using namespace lazyfuse;
using Tokens = std::vector<int64_t>;
using Clock = std::chrono::steady_clock;

struct Options {
  std::filesystem::path folder;
  std::string system = "You are a helpful assistant.";
  Storage storage = Storage::float32;
  int tokens = 256;
  int64_t context = 2048;
  double temperature = 0.4;
  double top_p = 0.9;
  uint64_t seed = 0;
  bool ids = false;
};

Llama::Config config_of(const nlohmann::json& file) {
  const auto require = [](bool holds, const std::string& what) {
    if (!holds) throw std::runtime_error("config.json asks for " + what + ", which this lacks");
  };
  require(file.at("model_type") == "llama", "a model of type " + file.at("model_type").dump());
  require(!file.value("attention_bias", false) && !file.value("mlp_bias", false), "biases");
  // Newer files keep the rotary embedding's settings in an object of their own.
  const nlohmann::json rope = file.value("rope_parameters", file);
  require(file.value("rope_scaling", nlohmann::json()).is_null() &&
              rope.value("rope_type", "default") == "default",
          "scaled rotary embeddings");
  const int64_t heads = file.at("num_attention_heads");
  require(heads > 0, "no heads");
  return {.layers = file.at("num_hidden_layers"),
          .heads = heads,
          .key_heads = file.value("num_key_value_heads", heads),
          .width = file.value("head_dim", file.at("hidden_size").get<int64_t>() / heads),
          .eps = file.at("rms_norm_eps"),
          .rope_theta = rope.value("rope_theta", 10000.0)};
}

// Draws among the likeliest tokens that together have a chance of `top_p`.
Tensor choose(const Tensor& logits, double temperature, double top_p) {
  if (temperature == 0) return argmax(logits);
  const auto [chances, tokens] =
      sort(softmax(logits.to(float32) / temperature), {.descending = true});
  const Tensor is_likely = cumsum(chances, 0) - chances <= top_p;
  return tokens(multinomial(chances * is_likely, 1))(0);
}

auto compile_step(const Options& options) {
  return compile(
      [&options](const Llama& model, const Tensor& tokens, Llama::Cache& cache, int64_t span) {
        return choose(model.feed(tokens, cache, span), options.temperature, options.top_p);
      });
}

class Chat {
 public:
  explicit Chat(const Options& options)
      : options_(options),
        tokenizer_(read_json(options.folder / "tokenizer.json",
                             [](const nlohmann::json& file) { return Tokenizer(file); })),
        model_(load_weights(options.folder), read_json(options.folder / "config.json", config_of),
               options.storage),
        cache_(model_.empty_cache(options.context)),
        step_(compile_step(options)) {
    add_turn("system\n" + options.system);
    end_turn();
  }

  void reply_to(const std::string& message) {
    add_turn("user\n" + message);
    end_turn();
    add_turn("assistant\n");
    if (options_.ids) std::ranges::for_each(unfed_, [&](int64_t token) { print(token); });

    std::vector<double> milliseconds;
    for (int count = 0; count < options_.tokens; ++count) {
      const auto start = Clock::now();
      const int64_t token = next_token();
      milliseconds.push_back(
          std::chrono::duration<double, std::milli>(Clock::now() - start).count());
      if (token == tokenizer_.marker("<|im_end|>")) break;
      unfed_.push_back(token);
      print(token);
    }
    end_turn();
    std::cout << '\n' << std::flush;
    if (milliseconds.size() < 3) return;
    std::ranges::sort(milliseconds);
    std::cerr << "[" << milliseconds[milliseconds.size() / 2] << " ms a token on "
              << default_device() << "]\n";
  }

 private:
  void add_text(const std::string& text) {
    std::ranges::copy(tokenizer_.encode_plain(text), std::back_inserter(unfed_));
  }

  // Turns are in ChatML. What a user types stays text, even if it spells one of the markers.
  void add_turn(const std::string& text) {
    unfed_.push_back(tokenizer_.marker("<|im_start|>"));
    add_text(text);
  }

  void end_turn() {
    unfed_.push_back(tokenizer_.marker("<|im_end|>"));
    add_text("\n");
  }

  // New shapes need a new recording, so the part of the cache that is read grows in steps.
  int64_t next_token() {
    constexpr int64_t kStep = 128;
    length_ += std::ssize(unfed_);
    if (length_ > options_.context) {
      throw std::runtime_error("the chat has passed " + std::to_string(options_.context) +
                               " tokens; give a larger --context");
    }
    const int64_t span = std::min((length_ + kStep - 1) / kStep * kStep, options_.context);
    const Tensor tokens = from_data(unfed_, {unfed_.size()});
    unfed_.clear();
    return step_(std::as_const(model_), tokens, cache_, span).item<int64_t>();
  }

  void print(int64_t token) const {
    std::cout << (options_.ids ? std::to_string(token) + ' ' : tokenizer_.decode(token))
              << std::flush;
  }

  const Options& options_;
  Tokenizer tokenizer_;
  Llama model_;
  Llama::Cache cache_;
  decltype(compile_step(std::declval<const Options&>())) step_;
  int64_t length_ = 0;  // Of the text in the cache.
  Tokens unfed_;        // What follows that.
};

void run(const Options& options) {
  manual_seed(options.seed);
  Chat chat(options);
  const auto ask = [](std::string& line) {
    if (isatty(STDIN_FILENO) != 0) std::cerr << "> ";
    return static_cast<bool>(std::getline(std::cin, line));
  };
  for (std::string line; ask(line);) {
    if (line.starts_with("\xef\xbb\xbf")) line.erase(0, 3);  // As Windows saves text.
    if (line.ends_with('\r')) line.pop_back();
    if (!line.empty()) chat.reply_to(line);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  Options options;
  const std::map<std::string, Storage> storages{{"float32", Storage::float32},
                                                {"bfloat16", Storage::bfloat16},
                                                {"int8", Storage::int8},
                                                {"int4", Storage::int4}};
  std::string storage = "float32";
  CLI::App app("Chats with a Llama, one line of standard input at a time.");
  app.option_defaults()->always_capture_default();
  app.add_option("folder", options.folder,
                 "Holds config.json, tokenizer.json and model.safetensors")
      ->required();
  app.add_option("--system", options.system, "What the model is told first");
  app.add_option("--weights", storage, "How the weights are stored")
      ->check(CLI::IsMember(storages));
  app.add_option("--tokens", options.tokens, "The most tokens of a reply")
      ->check(CLI::Range(0, INT_MAX));
  app.add_option("--context", options.context, "The most tokens of the whole chat")
      ->check(CLI::Range(1, 1 << 20));
  app.add_option("--temperature", options.temperature, "0 takes the likeliest token")
      ->check(CLI::Range(0.0, 100.0));
  app.add_option("--top-p", options.top_p, "The share of the chances to draw from")
      ->check(CLI::Range(0.0, 1.0));
  app.add_option("--seed", options.seed, "For a temperature above 0");
  app.add_flag("--ids", options.ids, "Print the numbers of all tokens instead of the replies");
  CLI11_PARSE(app, argc, argv);
  options.storage = storages.at(storage);
  run(options);
} catch (const std::exception& error) {
  std::cerr << "llama: " << error.what() << "\n";
  return 1;
}

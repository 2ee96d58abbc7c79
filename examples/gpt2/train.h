// Fine-tunes GPT-2 on a text file, into a folder that the example can generate from.
#pragma once

#include <lazyfuse/lazyfuse.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <iterator>
#include <string>
#include <vector>

#include "common/tokenizer.h"
#include "model.h"

struct Training {
  std::filesystem::path text;
  std::filesystem::path result;
  int steps = 100;
  int64_t batch = 4;
  int64_t length = 128;
  double rate = 1e-4;
  bool bfloat16 = false;
};

// GPT-2 has seldom seen a byte order mark or a carriage return, and should not learn them.
inline std::vector<int64_t> read_tokens(const std::filesystem::path& path,
                                        const Tokenizer& tokenizer) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot open " + path.string());
  std::string text;
  for (std::string line; std::getline(file, line);) {
    if (line.ends_with('\r')) line.pop_back();
    text += file.eof() ? line : line + '\n';
  }
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  try {
    if (text.find('\0') != std::string::npos) throw std::runtime_error("the text is not UTF-8");
    return tokenizer.encode(text);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(path.string() + ": " + error.what());
  }
}

// This comes before the first step, so that no training is lost to a folder that cannot be written.
inline void prepare_folder(const std::filesystem::path& source,
                           const std::filesystem::path& result) {
  namespace fs = std::filesystem;
  if (fs::exists(result / "model.safetensors") ||
      fs::exists(result / "model.safetensors.index.json")) {
    throw std::runtime_error(result.string() + " holds a model already; name another folder");
  }
  fs::create_directories(result);
  for (const char* name : {"config.json", "tokenizer.json"}) {
    fs::copy_file(source / name, result / name, fs::copy_options::overwrite_existing);
  }
}

// It rises over the first tenth of the steps, and then falls to a tenth.
inline double rate_at(int step, const Training& training) {
  const double done = static_cast<double>(step) / training.steps;
  return training.rate * std::min(10 * done, 1.1 - done);
}

inline void fine_tune(Gpt2 model, const Tokenizer& tokenizer, const std::filesystem::path& source,
                      const Training& training) {
  using namespace lazyfuse;
  constexpr int kStepsInReport = 10;
  constexpr int kStepsBetweenSaves = 200;
  if (training.length > model.capacity()) {
    throw std::runtime_error("--length passes the model's " + std::to_string(model.capacity()));
  }
  const std::vector<int64_t> tokens = read_tokens(training.text, tokenizer);
  const int64_t count = std::ssize(tokens);
  if (count < 2) throw std::runtime_error(training.text.string() + " has fewer than 2 tokens");
  const int64_t length = std::min(training.length, count - 1);
  prepare_folder(source, training.result);
  std::cerr << "training on " << count << " tokens, on " << default_device() << "\n" << std::fixed;

  // Small steps would be lost in weights of 16 bits.
  for (auto& [name, weight] : std::get<0>(model.tensors())) weight = weight.to(float32);
  eval(model);
  const DType dtype = training.bfloat16 ? bfloat16 : float32;
  const auto train = compile([dtype](Gpt2& gpt2, AdamW& adam, const Tensor& texts) {
    auto [loss, gradients] =
        value_and_grad([&](const Gpt2& own) { return own.loss(texts, dtype); })(gpt2);
    adam.step(gpt2, clip_grad_norm(gradients, 1).first);
    return loss;
  });

  const Tensor text = from_data(tokens, {count});
  AdamW optimizer;
  std::vector<Tensor> losses;
  auto since = std::chrono::steady_clock::now();
  for (int step = 1; step <= training.steps; ++step) {
    const Tensor texts = text(randint(0, count - length, {training.batch, 1}) + arange(length + 1));
    optimizer.options.lr = rate_at(step, training);
    losses.push_back(train(model, optimizer, texts));
    const bool is_last = step == training.steps;
    if (step > 1 && step % kStepsInReport != 0 && !is_last) continue;

    // Only a report waits for the device.
    const auto loss = mean(stack(losses)).item<double>();
    if (!std::isfinite(loss)) {
      throw std::runtime_error("the loss is no longer finite at step " + std::to_string(step) +
                               "; try a lower --rate");
    }
    const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - since;
    std::cerr << "step " << step << " of " << training.steps << ": loss " << std::setprecision(3)
              << loss << ", " << std::setprecision(0)
              << time.count() / static_cast<double>(losses.size()) << " ms a step\n";
    if (is_last || step % kStepsBetweenSaves == 0) {
      save_safetensors(training.result / "model.safetensors", model.weights(), {{"format", "pt"}});
      std::cerr << "saved " << training.result.string() << "\n";
    }
    losses.clear();
    since = std::chrono::steady_clock::now();
  }
}

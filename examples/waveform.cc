// Finds a hidden map of wave speeds from what receivers around it have recorded. The gradient goes
// back through every time step of the simulation.
#include <lazyfuse/lazyfuse.h>
#include <stb_image_write.h>

#include <CLI/CLI.hpp>
#include <chrono>
#include <cmath>
#include <filesystem>
#include <iomanip>
#include <iostream>
#include <numbers>

namespace {

using namespace lazyfuse;
using std::numbers::pi;

// Lengths are in cells, and times in steps.
constexpr int64_t kSide = 64;
constexpr int64_t kSteps = 2000;
constexpr int64_t kShots = 6;
constexpr int64_t kReceivers = 36;
constexpr double kRing =
    22;  // Sources and receivers lie on this circle, and waves fade outside it.
constexpr double kSpeed = 0.04;
constexpr double kPeriod = 300;

// From each cell to a point, which is given from the centre. Points may be a batch.
Tensor distance(const Tensor& down, const Tensor& across) {
  const Tensor axis = arange(kSide) - kSide / 2;
  return sqrt(square(unsqueeze(axis, 1) - down) + square(axis - across));
}

Tensor distance(double down, double across) { return distance(full({}, down), full({}, across)); }

Tensor angles(int64_t count) { return arange(count) * (2 * pi / count); }

// Speeds are relative to kSpeed.
Tensor hidden_map() {
  const auto disc = [](double down, double across, double radius) {
    return sigmoid(2 * (radius - distance(down, across)));
  };
  return 1 + 0.12 * disc(-6, -6, 6) - 0.1 * disc(7, 5, 5) + 0.08 * disc(-7, 9, 3);
}

struct Survey {
  Survey() {
    const Tensor shots = reshape(angles(kShots), {-1, 1, 1});
    sources = exp(-square(distance(kRing * sin(shots), kRing * cos(shots))));
    const auto cell = [](const Tensor& x) { return round(kRing * x).to(int64) + kSide / 2; };
    receivers = cell(sin(angles(kReceivers))) * kSide + cell(cos(angles(kReceivers)));
    const Tensor phase = square((arange(kSteps) / kPeriod - 1) * pi);
    pulse = (1 - 2 * phase) * exp(-phase) * 0.01;
    damping = 0.03 * square(relu(distance(0, 0) - kRing - 1) / 9);
    eval(*this);
  }
  auto tensors() { return std::tie(sources, receivers, pulse, damping); }

  Tensor sources;    // A map for each shot.
  Tensor receivers;  // Flat positions.
  Tensor pulse;      // What a source adds at each step.
  Tensor damping;
};

// What each receiver records of one shot, at each step.
Tensor record_shot(const Tensor& source, const Tensor& map, const Survey& survey) {
  const Tensor stiffness = square(kSpeed * map);
  const auto step = [&](const std::pair<Tensor, Tensor>& wave, const Tensor& push) {
    const auto& [height, rate] = wave;
    const Tensor p = pad(height, {1, 1, 1, 1});
    const Slice mid{1, -1};
    const Tensor curvature = p(Slice{0, -2}, mid) + p(Slice{2}, mid) + p(mid, Slice{0, -2}) +
                             p(mid, Slice{2}) - 4 * height;
    const Tensor next_rate = (1 - survey.damping) * rate + stiffness * curvature + push * source;
    return std::pair(std::pair(height + next_rate, next_rate),
                     index_select(flatten(height), 0, survey.receivers));
  };
  const std::pair rest(zeros_like(source), zeros_like(source));
  // With the square root of the steps, the gradient keeps 90 waves in place of 2,000.
  return scan(step, rest, survey.pulse, {.checkpoint_every = 45}).second;
}

Tensor record(const Tensor& map, const Survey& survey) {
  return vmap(record_shot)(survey.sources, map, survey);
}

Tensor misfit(const Tensor& map, const Survey& survey, const Tensor& observed) {
  return sum(square(record(map, survey) - observed)) / sum(square(observed));
}

double error_of(const Tensor& map, const Tensor& truth) {
  return sqrt(mean(square(map - truth))).item<double>();
}

// The maps stand side by side. Red is fast, and blue is slow.
void write_picture(const std::filesystem::path& path, const std::vector<Tensor>& maps) {
  constexpr int64_t kZoom = 5;
  const Tensor framed = pad(stack(maps, 1) - 1, {1, 1, 0, 0, 1, 1}, PadMode::constant, -1);
  const Tensor level = reshape(framed, {kSide + 2, 1, -1, 1}) / 0.13;
  const Tensor colours = stack({1 - relu(-level), 1 - abs(level), 1 - relu(level)}, -1);
  const int64_t width = level.shape()[2];
  const Tensor zoomed = expand(255 * colours, {kSide + 2, kZoom, width, kZoom, 3});
  const auto pixels = round(zoomed).to_vector<uint8_t>();  // Saturates.
  if (stbi_write_png(path.c_str(), width * kZoom, (kSide + 2) * kZoom, 3, pixels.data(), 0) == 0) {
    throw std::runtime_error("cannot write " + path.string());
  }
}

void run(int iterations, const std::filesystem::path& picture) {
  const Survey survey;
  const Tensor truth = hidden_map();
  const Tensor observed = record(truth, survey);
  eval(truth, observed);
  std::cout << "device: " << default_device() << "\n" << std::fixed;

  const Tensor first = ones({kSide, kSide});
  const Tensor is_inside = distance(0, 0) < kRing - 3;
  Tensor map = first;
  AdamW optimizer({.lr = 0.008, .beta1 = 0.7, .eps = 1e-6, .weight_decay = 0});
  const auto start = std::chrono::steady_clock::now();
  for (int iteration = 1; iteration <= iterations; ++iteration) {
    const auto [loss, gradient] = value_and_grad(misfit)(map, survey, observed);
    optimizer.step(map, where(is_inside, gradient, 0));
    optimizer.options.lr *= 0.97;
    if (iteration > 1 && iteration % 5 != 0) continue;
    std::cout << "iteration " << std::setw(3) << iteration << std::setprecision(6) << ": misfit "
              << loss.item<float>() << ", error of the map " << error_of(map, truth) << "\n"
              << std::flush;
  }
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;

  write_picture(picture, {truth, first, map});
  std::cout << "error of the map: " << error_of(first, truth) << " before, " << error_of(map, truth)
            << " after\n"
            << std::setprecision(2) << "time an iteration: " << time.count() / iterations
            << " s\nmost memory: " << stats().peak_bytes / 1e6
            << " MB\ntrue, first and found maps: " << picture.string() << "\n";
}

}  // namespace

int main(int argc, char** argv) try {
  int iterations = 50;
  std::filesystem::path picture = "waveform.png";
  CLI::App app("Recovers a map of wave speeds from simulated recordings.");
  app.option_defaults()->always_capture_default();
  app.add_option("--iterations", iterations, "Each is one gradient")->check(CLI::Range(1, INT_MAX));
  app.add_option("--picture", picture, "The PNG file to write");
  CLI11_PARSE(app, argc, argv);
  run(iterations, picture);
} catch (const std::exception& error) {
  std::cerr << "waveform: " << error.what() << "\n";
  return 1;
}

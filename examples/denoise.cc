// Adds noise to an image, and takes it out again by optimising the pixels.
#include <lazyfuse/lazyfuse.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <string_view>

#include "common/images.h"

namespace {

using namespace lazyfuse;
namespace fs = std::filesystem;

constexpr char kUsage[] = "usage: denoise [PNG_OR_JPEG [OUTPUT_FOLDER]]\n";
constexpr double kNoise = 25.0 / 255;
constexpr int kSteps = 100;
constexpr int kWarmSteps = 2;  // These compile kernels, and are not timed.

// Stay near the noisy image, and near the pixels to the right and below.
Tensor objective(const Tensor& image, const Tensor& noisy) {
  const Tensor padded = pad(image, {0, 1, 0, 1}, PadMode::replicate);
  const Tensor right = padded(ellipsis, Slice{0, -1}, Slice{1});
  const Tensor below = padded(ellipsis, Slice{1}, Slice{0, -1});
  const Tensor roughness =
      smooth_l1_loss(right, image, {.beta = 0.02}) + smooth_l1_loss(below, image, {.beta = 0.02});
  return huber_loss(image, noisy, {.delta = 0.3}) + 0.07 * roughness;
}

Tensor denoise(const Tensor& noisy) {
  Tensor image = noisy;
  // The loss is a mean, so on a large image the default eps would outweigh each gradient.
  AdamW optimizer({.lr = 0.02, .eps = 1e-15, .weight_decay = 0});
  int64_t most_launches = 0;
  std::chrono::duration<double, std::milli> elapsed{};
  for (int step = 1; step <= kSteps; ++step) {
    const int64_t launched = stats().kernels_launched;
    const auto start = std::chrono::steady_clock::now();

    const auto [loss, gradient] = value_and_grad(objective)(image, noisy);
    optimizer.step(image, gradient);
    const auto value = loss.item<float>();

    if (step > kWarmSteps) elapsed += std::chrono::steady_clock::now() - start;
    most_launches = std::max(most_launches, stats().kernels_launched - launched);
    if (step % 10 == 0) {
      std::cout << "step " << std::setw(3) << step << ": loss " << std::setprecision(6) << value
                << ", " << stats().bytes_in_use << " bytes in use\n";
    }
  }
  std::cout << "launches a step: " << most_launches << "\ntime a step: " << std::setprecision(3)
            << elapsed.count() / (kSteps - kWarmSteps) << " ms\n";
  return image;
}

double psnr(const Tensor& image, const Tensor& clean) {
  return -10 * std::log10(mse_loss(image, clean).item<double>());
}

// Returns the SVG where Graphviz is installed, else the DOT file.
fs::path write_graph(const fs::path& dot, const Report& report) {
  if (!(std::ofstream(dot) << report.dot() << std::flush)) {
    throw std::runtime_error("cannot write " + dot.string());
  }
  const fs::path svg = fs::path(dot).replace_extension("svg");
  const char* const command[] = {"dot", "-Tsvg", "-o", svg.c_str(), dot.c_str(), nullptr};
  pid_t child = 0;
  int status = 0;
  const bool drawn =
      posix_spawnp(&child, "dot", nullptr, nullptr, const_cast<char**>(command), environ) == 0 &&
      waitpid(child, &status, 0) == child && status == 0;
  return drawn ? svg : dot;
}

void run(const fs::path& input, const fs::path& folder) {
  const Tensor clean = read_image(input);
  const Tensor noisy = clean + kNoise * randn(clean.shape());
  eval(clean, noisy);
  fs::create_directories(folder);
  std::cout << std::fixed << "image: " << input.string() << " " << clean.shape()
            << "\ndevice: " << clean.device() << "\n";

  const Tensor result = denoise(noisy);
  const std::vector<float> values = result.to_vector<float>();
  const std::string_view bytes(reinterpret_cast<const char*>(values.data()),
                               values.size() * sizeof(float));
  std::cout << "PSNR: " << std::setprecision(2) << psnr(noisy, clean) << " dB before, "
            << psnr(result, clean) << " dB after\n"
            << "checksum: " << std::hex << std::hash<std::string_view>()(bytes) << std::dec << "\n";

  write_png(folder / "denoise.png", cat({noisy, result}, -1));
  const auto [loss, gradient] = value_and_grad(objective)(result, noisy);
  const fs::path graph = write_graph(folder / "denoise.dot", explain({loss, gradient}));
  std::cout << "before and after: " << (folder / "denoise.png").string()
            << "\nfused graph: " << graph.string() << "\n";
}

}  // namespace

int main(int argc, char** argv) {
  if (argc > 3 || (argc > 1 && argv[1][0] == '-')) {
    std::cerr << kUsage;
    return 2;
  }
  try {
    // The build puts a photograph beside the program.
    run(argc > 1 ? argv[1] : fs::read_symlink("/proc/self/exe").replace_filename("photo.jpg"),
        argc > 2 ? fs::absolute(argv[2]) : fs::current_path());
  } catch (const std::exception& error) {
    std::cerr << "denoise: " << error.what() << "\n";
    return 1;
  }
}

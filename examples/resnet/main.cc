// Classifies a photograph with a ResNet, and draws which of its pixels the answer depends on.
#include <lazyfuse/lazyfuse.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cmath>
#include <filesystem>
#include <iomanip>
#include <iostream>

#include "common/images.h"
#include "common/json_file.h"
#include "model.h"

namespace {

using namespace lazyfuse;
namespace fs = std::filesystem;

struct Options {
  fs::path folder;
  fs::path photo;
  fs::path labels;
  fs::path output = "resnet.png";
};

// How the model's training photographs were prepared.
struct Preparation {
  explicit Preparation(const nlohmann::json& file)
      : side(file.at("input_size").at(2)),
        cropped_share(file.at("crop_pct")),
        mode(file.at("interpolation") == "bicubic" ? Interpolation::cubic : Interpolation::linear),
        means(reshape(from_data(file.at("mean").get<std::vector<float>>(), {3}), {3, 1, 1})),
        deviations(reshape(from_data(file.at("std").get<std::vector<float>>(), {3}), {3, 1, 1})) {
    if (!(cropped_share > 0.01 && cropped_share <= 1)) {
      throw std::runtime_error("config.json has a crop_pct that is no share of a photograph");
    }
  }

  // The square in the middle, at the model's size.
  Tensor cropped(const Tensor& photo) const {
    const int64_t height = photo.shape()[1];
    const int64_t width = photo.shape()[2];
    const auto shorter = static_cast<int64_t>(static_cast<double>(side) / cropped_share);
    const Shape size{shorter * height / std::min(height, width),
                     shorter * width / std::min(height, width)};
    // Pillow resizes the rows and then the columns, and keeps a byte for each result.
    Tensor resized = photo(newaxis);
    for (const Shape& next : {Shape{height, size[1]}, size}) {
      resized = interpolate(resized, next, {.mode = mode, .antialias = true});
      resized = round(255 * clamp(resized, 0, 1)) / 255;
    }
    const auto middle = [&](int64_t extent) {
      const auto start =
          static_cast<int64_t>(std::nearbyint(static_cast<double>(extent - side) / 2));
      return Slice{start, start + side};
    };
    return expand(resized(0, Slice{}, middle(size[0]), middle(size[1])), {3, side, side});
  }

  int64_t side;
  double cropped_share;
  Interpolation mode;
  Tensor means;
  Tensor deviations;
};

// Grad-CAM: the last features, each channel weighted by the gradient of the answer's logit.
Tensor importance(const ResNet& model, const Tensor& features, int64_t answer, int64_t side) {
  const Tensor slopes = grad([&](const Tensor& x) { return model.logits(x)(0, answer); })(features);
  const Tensor coarse = sum(features * slopes, 1, {.keepdim = true});
  const Tensor fine = relu(interpolate(coarse, {side}, {.mode = Interpolation::cubic}))(0);
  return fine / clamp_min(amax(fine), 1e-30);
}

std::map<std::string, std::string> read_labels(const fs::path& path) {
  if (path.empty()) return {};
  return read_json(path, [](const nlohmann::json& file) {
    return file.at("id2label").get<std::map<std::string, std::string>>();
  });
}

void run(const Options& options) {
  const Preparation preparation =
      read_json(options.folder / "config.json",
                [](const nlohmann::json& file) { return Preparation(file.at("pretrained_cfg")); });
  std::map<std::string, std::string> labels = read_labels(options.labels);
  const ResNet model(load_weights(options.folder));
  const Tensor image = preparation.cropped(read_image(options.photo));

  const Tensor features =
      model.features(((image - preparation.means) / preparation.deviations)(newaxis));
  const Tensor all = softmax(model.logits(features)(0));
  const ValuesIndices best = topk(all, std::min<int64_t>(all.numel(), 5));
  eval(image, features, best);
  const std::vector<double> chances = best.values.to_vector<double>();
  const std::vector<int64_t> classes = best.indices.to_vector<int64_t>();
  for (size_t rank = 0; rank < classes.size(); ++rank) {
    std::cout << std::fixed << std::setprecision(2) << std::setw(6) << 100 * chances[rank]
              << "%  class " << classes[rank] << "  " << labels[std::to_string(classes[rank])]
              << "\n";
  }

  const Tensor lit =
      image * (0.25 + 0.75 * importance(model, features, classes[0], preparation.side));
  write_png(options.output, cat({image, lit}, -1));
  std::cout << "what the first depends on: " << options.output.string() << "\n";
}

}  // namespace

int main(int argc, char** argv) try {
  Options options;
  CLI::App app("Classifies a photograph with a ResNet.");
  app.option_defaults()->always_capture_default();
  app.add_option("folder", options.folder, "Holds timm's config.json and model.safetensors")
      ->required();
  app.add_option("photo", options.photo, "A PNG or JPEG file")->required();
  app.add_option("--labels", options.labels, "A JSON file whose id2label names the classes");
  app.add_option("--output", options.output, "The picture to write");
  CLI11_PARSE(app, argc, argv);
  run(options);
} catch (const std::exception& error) {
  std::cerr << "resnet: " << error.what() << "\n";
  return 1;
}

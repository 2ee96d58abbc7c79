// Trains a small convolutional network on Fashion-MNIST, and resumes from its last checkpoint.
// Built with WITH_MPI, its ranks share each batch.
#include <lazyfuse/lazyfuse.h>
#include <zlib.h>

#ifdef WITH_MPI
#include <mpi.h>
#endif

#include <CLI/CLI.hpp>
#include <chrono>
#include <cmath>
#include <filesystem>
#include <iomanip>
#include <iostream>
#include <memory>
#include <span>

namespace {

using namespace lazyfuse;
namespace fs = std::filesystem;

constexpr int kEpochs = 3;
constexpr int64_t kBatch = 100;
constexpr int64_t kSide = 28;
constexpr int64_t kMargin = 2;  // How far a crop may move.
constexpr double kLearningRate = 5e-3;

struct Options {
  fs::path data = "/usr/share/datasets/fashion-mnist";
  fs::path checkpoint = "train_cnn.safetensors";
  int stop_after = kEpochs;
  bool random = false;
};

// ---- The model

struct Layer {
  explicit Layer(const Shape& shape) : w(rand(shape)), b(rand({shape[0]})) {
    const double limit = 1 / std::sqrt(w.numel() / shape[0]);
    w = (2 * w - 1) * limit;
    b = (2 * b - 1) * limit;
  }
  auto tensors() { return std::tie(w, b); }
  static constexpr std::array tensor_names{"w", "b"};

  Tensor w, b;
};

using Model = std::array<Layer, 4>;

Tensor logits(const Model& model, const Tensor& pixels) {
  Tensor x = unsqueeze(pixels.to(float32) / 128 - 0.5, 1);
  for (const auto& [w, b] : {model[0], model[1]}) {
    x = hardswish(max_pool2d(conv2d(x, w, {.bias = b, .padding = {1}}), {2}));
  }
  x = hardswish(matmul(reshape(x, {x.shape()[0], -1}), transpose(model[2].w)) + model[2].b);
  return matmul(x, transpose(model[3].w)) + model[3].b;
}

Tensor loss_of(const Model& model, const Tensor& pixels, const Tensor& labels) {
  return cross_entropy(logits(model, pixels), labels);
}

// ---- The data

struct Images {
  Tensor pixels, labels;  // Both uint8.
};

// An IDX file of bytes has 4 bytes of header and 4 for each dim, the first of which is the count.
Tensor read_idx(const fs::path& path, Shape shape) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (!file) throw std::runtime_error("cannot open " + path.string() + "; see --data");
  std::vector<uint8_t> bytes;
  std::array<uint8_t, 1 << 16> chunk{};
  for (int size = 0; (size = gzread(file.get(), chunk.data(), chunk.size())) > 0;) {
    bytes.insert(bytes.end(), chunk.begin(), chunk.begin() + size);
  }
  int error = Z_OK;
  if (const char* why = gzerror(file.get(), &error); error != Z_OK) throw std::runtime_error(why);

  const auto word = [&](size_t n) {
    int64_t value = 0;
    for (size_t i = 4 * n; i < 4 * n + 4 && i < bytes.size(); ++i) value = value << 8 | bytes[i];
    return value;
  };
  shape[0] = word(1);
  const size_t header = 4 + 4 * shape.size();
  const size_t size = shape[0] * (shape.size() == 1 ? 1 : kSide * kSide);
  if (word(0) != 0x800 + std::ssize(shape) || size == 0 || bytes.size() != header + size) {
    throw std::runtime_error(path.string() + " is no whole IDX file of 28 by 28 images or labels");
  }
  return from_data(std::span(bytes).subspan(header), shape);
}

Images read_images(const Options& options, const char* part) {
  if (options.random) {
    return {randint(0, 256, {100 * kBatch, kSide, kSide}, {.dtype = uint8}),
            randint(0, 10, {100 * kBatch}, {.dtype = uint8})};
  }
  const std::string stem = options.data / part;
  Images images{read_idx(stem + "-images-idx3-ubyte.gz", {0, kSide, kSide}),
                read_idx(stem + "-labels-idx1-ubyte.gz", {0})};
  if (images.pixels.shape()[0] != images.labels.numel()) {
    throw std::runtime_error(stem + "-*: the numbers of images and of labels differ");
  }
  return images;
}

// Each image is padded, and cut to its size again from its own top left corner.
Tensor crop(const Tensor& pixels, const Tensor& corners) {
  const int64_t count = pixels.shape()[0];
  const Tensor rows = reshape(corners(Slice{}, 0), {count, 1, 1}) + unsqueeze(arange(kSide), 1);
  const Tensor columns = reshape(corners(Slice{}, 1), {count, 1, 1}) + arange(kSide);
  const Tensor padded = reshape(pad(pixels, {kMargin, kMargin, kMargin, kMargin}), {count, -1});
  const Tensor positions = reshape(rows * (kSide + 2 * kMargin) + columns, {count, -1});
  return reshape(gather(padded, 1, positions), pixels.shape());
}

// ---- The ranks

#ifdef WITH_MPI
struct Ranks {
  Ranks() {
    int provided = 0;  // lazyfuse has threads, but they call no MPI.
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &own);
    MPI_Comm_size(MPI_COMM_WORLD, &count);
    if (default_device().is_cuda()) set_default_device(Device::cuda(own % cuda_device_count()));
    if (own != 0) std::cout.setstate(std::ios::failbit);
  }
  // A rank that fails just exits, and then mpirun ends the others.
  ~Ranks() {
    if (std::uncaught_exceptions() == 0) MPI_Finalize();
  }

  // Replaces each tensor by its mean over the ranks. All travel in one buffer of the host's.
  void average(Tensor& loss, Model& gradients) {
    if (count == 1) return;
    std::vector<Tensor*> all{&loss};
    for (auto& [w, b] : gradients) all.insert(all.end(), {&w, &b});
    std::vector<Tensor> flat;
    flat.reserve(all.size());
    for (const Tensor* each : all) flat.push_back(flatten(*each));
    const Tensor joined = cat(flat) / count;
    buffer.resize(joined.numel());
    const Tensor blob = from_blob(buffer.data(), joined.shape(), Device::cpu());
    eval_into(blob, joined.to(Device::cpu()));

    MPI_Allreduce(MPI_IN_PLACE, buffer.data(), static_cast<int>(buffer.size()), MPI_FLOAT, MPI_SUM,
                  MPI_COMM_WORLD);

    const Tensor means = blob.to(joined.device());
    int64_t start = 0;
    for (Tensor* each : all) {
      *each = reshape(means(Slice{start, start + each->numel()}), each->shape());
      start += each->numel();
    }
  }

  int own = 0;
  int count = 1;
  std::vector<float> buffer;
};
#else
struct Ranks {
  void average(Tensor& /*loss*/, Model& /*gradients*/) {}

  int own = 0;
  int count = 1;
};
#endif

// ---- Training

struct Trainer {
  Model model{Layer({16, 1, 3, 3}), Layer({32, 16, 3, 3}), Layer({64, 1568}), Layer({10, 64})};
  AdamW optimizer;
  Generator generator{1};
  int epochs_done = 0;

  void run_epoch(const Images& images, Ranks& ranks) {
    const int64_t count = images.labels.numel();
    const int64_t steps = count / kBatch;
    const int64_t share = kBatch / ranks.count;
    const Tensor order = randperm(count, {.generator = &generator});
    const Tensor corners = randint(0, 2 * kMargin + 1, {count, 2}, {.generator = &generator});
    eval(order, corners, model);
    const auto train = [&](Model& weights, AdamW& adam, const Tensor& pixels,
                           const Tensor& labels) {
      auto [loss, gradients] = value_and_grad(loss_of)(weights, pixels, labels);
      ranks.average(loss, gradients);
      adam.step(weights, gradients);
      return loss;
    };
    // Several ranks exchange values in the middle of a step, which a recording cannot do.
    const auto replay = compile(train);

    for (int64_t step = 0; step < steps; ++step) {
      // The start is a number and no slice, so that every step has the same plan.
      const Tensor batch =
          index_select(order, 0, arange(share) + (step * kBatch + ranks.own * share));
      const auto of_batch = [&](const Tensor& all) { return index_select(all, 0, batch); };
      const Tensor pixels = crop(of_batch(images.pixels), of_batch(corners));
      const Tensor labels = of_batch(images.labels);
      eval(pixels, labels);

      optimizer.options.lr = kLearningRate * (1 - (epochs_done + 1.0 * step / steps) / kEpochs);
      const Tensor loss = ranks.count == 1 ? replay(model, optimizer, pixels, labels)
                                           : train(model, optimizer, pixels, labels);

      if ((step + 1) % 100 == 0) {
        std::cout << "  step " << step + 1 << " of " << steps << ": loss " << loss.item<float>()
                  << ", " << stats().bytes_in_use << " bytes in use\n"
                  << std::flush;
      }
    }
    ++epochs_done;
  }

  double accuracy(const Images& images) const {
    int64_t right = 0;
    for (int64_t first = 0; first < images.labels.numel(); first += kBatch) {
      const Slice batch{first, first + kBatch};
      const Tensor guesses = argmax(logits(model, images.pixels(batch)), 1);
      right += sum(guesses == images.labels(batch)).item<int64_t>();
    }
    return 100.0 * right / images.labels.numel();
  }

  void save(const fs::path& path) const {
    auto all = state_dict(std::map<std::string, std::map<std::string, Tensor>>{
        {"model", state_dict(model)}, {"optimizer", optimizer.state()}});
    all["generator"] = generator.state();
    all["epochs"] = full({}, epochs_done);
    save_safetensors(path, all);
  }

  void load(const fs::path& path) {
    std::map<std::string, std::map<std::string, Tensor>> parts;
    for (const auto& [key, tensor] : load_safetensors(path)) {
      const size_t dot = key.find('.');
      parts[key.substr(0, dot)][key.substr(dot + 1)] = tensor;
    }
    if (parts.size() != 4 || !parts.contains("epochs")) {
      throw std::runtime_error(path.string() + " is no checkpoint of this program");
    }
    load_state_dict(model, parts["model"]);
    optimizer.load_state(parts["optimizer"]);
    generator.load_state(parts["generator"]["generator"]);
    epochs_done = parts["epochs"]["epochs"].item<int>();
  }
};

void run(const Options& options) {
  Ranks ranks;
  if (kBatch % ranks.count != 0) throw std::runtime_error("the number of ranks must divide 100");
  const fs::path checkpoint = options.random ? "" : options.checkpoint;
  const Images train = read_images(options, "train");
  const Images test = read_images(options, "t10k");
  eval(train.pixels, train.labels, test.pixels, test.labels);
  const int64_t steps = train.labels.numel() / kBatch;
  if (steps == 0) throw std::runtime_error("there are too few images for one batch");
  std::cout << std::fixed << std::setprecision(2) << "device: " << default_device() << "\n";

  Trainer trainer;
  if (fs::exists(checkpoint)) {
    trainer.load(checkpoint);
    std::cout << "resuming from " << checkpoint << " after epoch " << trainer.epochs_done << "\n";
  }
  while (trainer.epochs_done < options.stop_after) {
    const auto start = std::chrono::steady_clock::now();
    trainer.run_epoch(train, ranks);
    synchronize();
    const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
    std::cout << "epoch " << trainer.epochs_done << ": " << time.count() / steps << " ms a step\n";
    if (!checkpoint.empty() && ranks.own == 0) trainer.save(checkpoint);
  }
  if (!options.random) std::cout << "accuracy: " << trainer.accuracy(test) << "%\n";
}

}  // namespace

int main(int argc, char** argv) {
  try {
    Options options;
    CLI::App app("Trains a small convolutional network on Fashion-MNIST.");
    app.option_defaults()->always_capture_default();
    app.add_option("--data", options.data, "The folder of the four .gz files");
    app.add_option("--checkpoint", options.checkpoint, "Saved after each epoch, and resumed from");
    app.add_option("--stop-after", options.stop_after, "The last epoch of this run")
        ->check(CLI::Range(1, kEpochs));
    app.add_flag("--random", options.random, "Only time steps, on random images");
    CLI11_PARSE(app, argc, argv);
    run(options);
  } catch (const std::exception& error) {
    std::cerr << "train_cnn: " << error.what() << "\n";
    return 1;
  }
}

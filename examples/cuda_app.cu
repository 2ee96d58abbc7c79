// A CUDA program that takes a loss and its gradient from lazyfuse, in its own pitched buffers and
// on its own stream, between two kernels of its own. It captures that step into a CUDA graph, and
// replays it on new data. Nothing is copied, and the loop never waits.
#include <cuda_runtime.h>
#include <lazyfuse/lazyfuse.h>

#include <cmath>
#include <iostream>
#include <stdexcept>

namespace lf = lazyfuse;

constexpr int kHeight = 1080;
constexpr int kWidth = 1900;
constexpr int kSteps = 200;

void check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

struct Image {
  static Image allocate() {
    Image image;
    size_t bytes = 0;
    check(cudaMallocPitch(&image.data, &bytes, kWidth * sizeof(float), kHeight));
    image.pitch = bytes / sizeof(float);
    return image;
  }
  lf::Tensor borrow() const {
    return lf::from_blob(data, {kHeight, kWidth}, lf::Device::cuda(), {.strides = {pitch, 1}});
  }
  __device__ float& at(int row, int column) const { return data[row * pitch + column]; }

  float* data = nullptr;
  size_t pitch = 0;
};

__global__ void render(Image frame, Image light) {
  for (int column = threadIdx.x; column < kWidth; column += blockDim.x) {
    frame.at(blockIdx.x, column) = 2 * light.at(blockIdx.x, column) + sinf(0.01f * column);
  }
}

__global__ void descend(Image light, Image gradient) {
  for (int column = threadIdx.x; column < kWidth; column += blockDim.x) {
    light.at(blockIdx.x, column) -= 0.02f * gradient.at(blockIdx.x, column);
  }
}

float read(const float* number, cudaStream_t stream) {
  float value = 0;
  check(cudaMemcpyAsync(&value, number, sizeof value, cudaMemcpyDeviceToHost, stream));
  check(cudaStreamSynchronize(stream));
  return value;
}

// Finds the light under which the frame is an even grey, for one grey after another.
void run() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  const Image light = Image::allocate(), frame = Image::allocate(), slope = Image::allocate();
  float* grey = nullptr;
  float* loss = nullptr;
  check(cudaMalloc(&grey, sizeof(float)));
  check(cudaMalloc(&loss, sizeof(float)));
  check(cudaMemsetAsync(grey, 0, sizeof(float), stream));
  check(cudaMemsetAsync(light.data, 0, kHeight * light.pitch * sizeof(float), stream));

  const lf::Tensor frame_blob = frame.borrow(), slope_blob = slope.borrow();
  const lf::Tensor grey_blob = lf::from_blob(grey, {}, lf::Device::cuda());
  const lf::Tensor loss_blob = lf::from_blob(loss, {}, lf::Device::cuda());
  const auto loss_and_gradient = lf::value_and_grad([&](const lf::Tensor& x) {
    return lf::huber_loss(x, lf::zeros_like(x) + grey_blob, {.reduction = lf::Reduction::sum});
  });
  const auto step = [&] {
    const lf::StreamScope scope(stream);
    render<<<kHeight, 256, 0, stream>>>(frame, light);
    const auto [value, gradient] = loss_and_gradient(frame_blob);
    lf::eval_into(slope_blob, gradient);  // The same kernel computes the loss, which we hold.
    lf::eval_into(loss_blob, value);
    descend<<<kHeight, 256, 0, stream>>>(light, slope);
  };
  step();  // It compiles the kernels.

  cudaGraph_t graph = nullptr;
  cudaGraphExec_t replay = nullptr;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  step();
  check(cudaStreamEndCapture(stream, &graph));
  check(cudaGraphInstantiateWithFlags(&replay, graph, 0));

  for (const float wanted : {0.5f, -1.0f, 0.25f}) {
    check(cudaMemcpyAsync(grey, &wanted, sizeof wanted, cudaMemcpyHostToDevice, stream));
    check(cudaGraphLaunch(replay, stream));
    const float first = read(loss, stream);
    for (int i = 1; i < kSteps; ++i) check(cudaGraphLaunch(replay, stream));
    const float last = read(loss, stream);
    const float corner = read(frame.data, stream);
    std::cout << "grey " << wanted << ": the loss fell from " << first << " to " << last
              << ", and the frame's corner is " << corner << "\n";
    if (!(last < first / 100 && std::abs(corner - wanted) < 0.01f)) {
      throw std::runtime_error("the frame did not turn grey");
    }
  }
  std::cout << "lazyfuse was asked for " << lf::stats().kernels_launched
            << " kernels, and took at most " << lf::stats().peak_bytes << " bytes of its own\n";

  check(cudaGraphExecDestroy(replay));
  check(cudaGraphDestroy(graph));
  check(cudaStreamDestroy(stream));
  for (float* memory : {light.data, frame.data, slope.data, grey, loss}) check(cudaFree(memory));
}

int main() {
  if (lf::cuda_device_count() == 0) {
    std::cerr << "cuda_app: there is no GPU\n";
    return 77;  // What test drivers take for "skipped".
  }
  try {
    run();
  } catch (const std::exception& error) {
    std::cerr << "cuda_app: " << error.what() << "\n";
    return 1;
  }
}

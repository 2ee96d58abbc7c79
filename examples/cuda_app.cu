// A CUDA program that takes a loss and its gradient from lazyfuse, in its own pitched buffers and
// on its own stream, between two kernels of its own. Nothing is copied, and the loop never waits.
#include <cuda_runtime.h>
#include <lazyfuse/lazyfuse.h>

#include <iostream>
#include <stdexcept>

namespace lf = lazyfuse;

constexpr int kHeight = 1080;
constexpr int kWidth = 1900;
constexpr int kSteps = 100;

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

// Finds the light under which the frame is an even grey.
void run() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  const Image light = Image::allocate(), frame = Image::allocate(), slope = Image::allocate();
  check(cudaMemsetAsync(light.data, 0, kHeight * light.pitch * sizeof(float), stream));

  const lf::Tensor frame_blob = frame.borrow(), slope_blob = slope.borrow();
  const auto loss_and_gradient = lf::value_and_grad([](const lf::Tensor& x) {
    return lf::huber_loss(x, lf::full_like(x, 0.5), {.reduction = lf::Reduction::sum});
  });
  std::vector<lf::Tensor> losses;
  {
    const lf::StreamScope scope(stream);
    for (int step = 0; step < kSteps; ++step) {
      render<<<kHeight, 256, 0, stream>>>(frame, light);
      const auto [loss, gradient] = loss_and_gradient(frame_blob);
      lf::eval_into(slope_blob, gradient);  // The same kernel stores the loss, which we hold.
      descend<<<kHeight, 256, 0, stream>>>(light, slope);
      losses.push_back(loss);
    }
  }
  check(cudaGetLastError());
  check(cudaStreamSynchronize(stream));
  check(cudaStreamDestroy(stream));
  for (const Image& image : {light, frame, slope}) check(cudaFree(image.data));

  for (int step = 0; step < kSteps; step += 11) {
    std::cout << "step " << step << ": loss " << losses[step].item<float>() << "\n";
  }
  std::cout << lf::stats().kernels_launched << " kernels of lazyfuse in " << kSteps
            << " steps, and at most " << lf::stats().peak_bytes << " bytes of its own\n";
  if (!(losses.back().item<float>() < losses.front().item<float>() / 100)) {
    throw std::runtime_error("the loss did not fall");
  }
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

// What the fused modules share: pictures cut into tiles, packed weights, checks and launches.
#pragma once

#include <utility>

#include "fused_tile.cuh"
#include "unhaze_fused.h"

namespace unhaze::fused {

constexpr int kMaxChannels = 192;

struct Place {
  int picture, y, x;
};

// The pictures of a batch as one run of pixels, of which each block takes `rows`.
struct Pictures {
  Pictures(int64_t batch, int64_t height, int64_t width, int64_t channels)
      : batch(int(batch)),
        height(int(height)),
        width(int(width)),
        channels(int(channels)),
        pixels(int(batch * height * width)),
        by_height(height),
        by_width(width) {}

  int64_t elements(int per_pixel) const { return int64_t(pixels) * per_pixel; }

  __device__ __forceinline__ Scratch scratch() const { return {shared_memory<unsigned char>(), rows}; }

  // Rows past the end work on the last pixel again, and write() drops them.
  __device__ __forceinline__ bool has(int row) const { return int(blockIdx.x) * rows + row < pixels; }
  __device__ __forceinline__ int pixel(int row) const {
    return min(int(blockIdx.x) * rows + row, pixels - 1);
  }

  __device__ __forceinline__ Place place(int row) const {
    const int line = by_width.quotient(pixel(row)), picture = by_height.quotient(line);
    return {picture, line - picture * height, pixel(row) - line * width};
  }

  __device__ __forceinline__ bool inside(int y, int x) const {
    return y >= 0 && y < height && x >= 0 && x < width;
  }

  // `pitch` is the tensor's number of channels.
  template <typename T>
  __device__ __forceinline__ T* at(T* tensor, int pitch, int row) const {
    return tensor + int64_t(pixel(row)) * pitch;
  }

  template <typename T>
  __device__ __forceinline__ T* at(T* tensor, int pitch, Place place) const {
    return tensor + int64_t((place.picture * height + place.y) * width + place.x) * pitch;
  }

  // Zeros outside the picture. They load the nearest pixel, so that no branch keeps loads from overlapping.
  template <int N, typename T>
  __device__ __forceinline__ Vector<float, N> padded(const T* tensor, int pitch, Place place) const {
    const Place nearest{place.picture, min(max(place.y, 0), height - 1), min(max(place.x, 0), width - 1)};
    const bool real = inside(place.y, place.x);
    return map([=](float x) { return real ? x : 0.f; }, load<N>(at(tensor, pitch, nearest)));
  }

  template <typename T>
  __device__ __forceinline__ void read(const T* tensor, const Tile<T>& tile) const {
    fill(tile, [&](int row, int column) { return load<8>(at(tensor, tile.columns, row) + column); });
  }

  // Writes the tile, plus `residual` unless that is null.
  template <typename T>
  __device__ __forceinline__ void write(const Tile<T>& tile, T* tensor, int pitch,
                                        const T* residual = nullptr) const {
    for_each<8>(rows, tile.columns, [&](int row, int column) {
      Eight values = load<8>(tile.at(row, column));
      if (residual) values = values + load<8>(at(residual, pitch, row) + column);
      if (has(row)) store<8>(at(tensor, pitch, row) + column, values);
    });
  }

  int batch, height, width, channels, pixels, rows = 0;
  Divisor by_height, by_width;
};

// A depthwise 3 x 3 convolution.
struct Depthwise {
  // Of eight channels, which read(dy, dx) gives.
  template <typename Read>
  __device__ __forceinline__ Eight operator()(int column, Read read) const {
    Eight sums = load<8>(taps + 9 * channels + column);
#pragma unroll
    for (int tap = 0; tap < 9; ++tap) {
      sums = sums + read(tap / 3 - 1, tap % 3 - 1) * load<8>(taps + tap * channels + column);
    }
    return sums;
  }

  template <typename T>
  __device__ __forceinline__ Eight operator()(const Pictures& pictures, const T* tensor, int pitch,
                                              Place place, int column) const {
    return (*this)(column, [&](int dy, int dx) {
      return pictures.padded<8>(tensor + column, pitch, {place.picture, place.y + dy, place.x + dx});
    });
  }

  const float* taps;  // (10, channels): the taps by rows, then the bias
  int channels;
};

// Hands out a module's weights in the order in which they were packed.
template <typename T>
class Packed {
 public:
  Packed(const float* vectors, const void* matrices)
      : vectors_(vectors), matrices_(static_cast<const T*>(matrices)) {}

  const float* vector(int count) { return vectors_ + std::exchange(vectors_used_, vectors_used_ + count); }
  const float* affine(int channels) { return vector(2 * channels); }
  Depthwise depthwise(int channels) { return {vector(10 * channels), channels}; }
  const T* matrix(int outputs, int inputs) {
    return matrices_ + std::exchange(matrices_used_, matrices_used_ + outputs * inputs);
  }

  unhaze_status check(int64_t vector_count, int64_t matrix_count) const {
    if (vector_count == vectors_used_ && matrix_count == matrices_used_) return UNHAZE_OK;
    return fail(UNHAZE_BAD_ARGUMENT, "the weights were packed for another module, width or version");
  }

 private:
  const float* vectors_;
  const T* matrices_;
  int64_t vectors_used_ = 0, matrices_used_ = 0;
};

inline unhaze_status check(int64_t batch, int64_t height, int64_t width, int64_t channels,
                           std::initializer_list<const void*> pointers = {}) {
  UNHAZE_TRY(check_sizes({batch, height, width, channels}));
  if (channels % 8) return fail(UNHAZE_BAD_ARGUMENT, "the channels are not a multiple of 8");
  if (channels > kMaxChannels) return fail(UNHAZE_TOO_LARGE, "there are more than 192 channels");
  if (batch >= 1 << 15 || batch * height * width >= 1 << 30) {
    return fail(UNHAZE_TOO_LARGE, "there are too many pictures or pixels; split the batch");
  }
  return check_pointers(pointers, kVectorBytes);
}

// The bytes that Buffers<T>(workspace, pictures, sizes...) takes.
template <template <typename> class Buffers, typename... Sizes>
size_t workspace_bytes(unhaze_dtype dtype, int64_t batch, int64_t height, int64_t width, int64_t channels,
                       Sizes... sizes) {
  Workspace workspace;
  if (check(batch, height, width, channels)) return 0;
  with_element_type(dtype, [&](auto zero) {
    [[maybe_unused]] const Buffers<decltype(zero)> buffers(
        workspace, Pictures(batch, height, width, channels), sizes...);
    return UNHAZE_OK;
  });
  return workspace.bytes();
}

template <typename T>
constexpr unhaze_dtype kDtype = sizeof(T) == 2 ? UNHAZE_FLOAT16 : UNHAZE_FLOAT32;

// Runs step.run(pictures, step.tiles(scratch, channels)) on each tile.
template <typename Step>
__global__ void __launch_bounds__(kThreads, 4) on_tiles(Pictures pictures, Step step) {
  Scratch scratch = pictures.scratch();
  step.run(pictures, step.tiles(scratch, pictures.channels));
}

// Tall tiles read the weights less often. They are halved until several fit on a multiprocessor, and then,
// while that leaves work for every thread, until there are enough for a large GPU.
template <typename Step>
unhaze_status launch_on_tiles(Pictures pictures, const Step& step, unhaze_stream stream) {
  const auto bytes = [&] {
    Scratch scratch(nullptr, pictures.rows);
    step.tiles(scratch, pictures.channels);
    return scratch.bytes();
  };
  const auto too_few = [&] {
    return pictures.pixels / pictures.rows < 128 && pictures.rows * pictures.channels > 1024;
  };
  pictures.rows = 128;
  while (pictures.rows > kMinRows && (bytes() > 48 * 1024 || too_few())) pictures.rows /= 2;
  return launch(on_tiles<Step>, blocks(ceil_div(pictures.pixels, pictures.rows)), kThreads, bytes(), stream,
                pictures, step);
}

// An input tile and a result tile.
template <typename T>
struct TilePair {
  Tile<T> first, second;
};

}  // namespace unhaze::fused

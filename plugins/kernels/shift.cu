// The deformable shift and its gradient.
#include "shift.cuh"
#include "unhaze_gradients.h"
#include "unhaze_operators.h"

namespace unhaze::shift {
namespace {

constexpr int kThreads = 256;

struct Picture {
  int height, channels;
  Divisor width;

  __host__ __device__ int pixels() const { return height * width.value(); }

  // `offsets` are the pixel's own eight.
  template <typename T>
  __device__ __forceinline__ Corners corners(int pixel, int quarter, const T* offsets) const {
    return Corners(width.quotient(pixel), width.remainder(pixel), float(offsets[4 + quarter]),
                   float(offsets[quarter]), height, width.value());
  }
};

// A thread makes V channels of a pixel. Where they span quarters it samples all V for each and keeps its
// part, so that every access is whole and aligned even when a quarter is six channels.
template <typename T, int V>
__global__ void __launch_bounds__(kThreads)
    shift_output(Picture picture, Divisor vectors, const T* __restrict__ x, const T* __restrict__ offsets,
                 T* __restrict__ output) {
  if (global_thread() >= picture.pixels() * vectors.value()) return;
  const int index = int(global_thread()), pixel = vectors.quotient(index),
            channel = vectors.remainder(index) * V;
  const int64_t first_pixel = int64_t(blockIdx.y) * picture.pixels();
  x += first_pixel * picture.channels + channel;
  offsets += (first_pixel + pixel) * 8;

  // Samples lie near their own pixels, so memory can start on them while the offsets are read.
  prefetch(x + pixel * picture.channels);
  Vector<float, V> result{};
  const int last = quarter_of(channel + V - 1, picture.channels);
#pragma unroll 1
  for (int quarter = quarter_of(channel, picture.channels); quarter <= last; ++quarter) {
    const Corners corners = picture.corners(pixel, quarter, offsets);
    Vector<float, V> sample{};
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) {
      const auto values = load<V>(x + corners.pixel(corner, picture.width.value()) * picture.channels);
#pragma unroll
      for (int c = 0; c < V; ++c) sample[c] = fmaf(corners.weight(corner), values[c], sample[c]);
    }
    const int start = quarter_start(quarter, picture.channels) - channel;
#pragma unroll
    for (int c = 0; c < V; ++c) result[c] = c >= start ? sample[c] : result[c];
  }
  store<V>(output + first_pixel * picture.channels + index * V, result);
}

// 2^lane_bits neighbouring threads share a quarter of a pixel.
template <typename T>
__global__ void __launch_bounds__(kThreads)
    shift_gradient(Picture picture, int lane_bits, const T* __restrict__ x, const T* __restrict__ offsets,
                   const T* __restrict__ grad_output, float* __restrict__ grad_x,
                   T* __restrict__ grad_offsets) {
  const int lanes = 1 << lane_bits, lane = threadIdx.x & (lanes - 1),
            quarter = (threadIdx.x >> lane_bits) & 3;
  const int wanted = int(global_thread() >> (lane_bits + 2)), pixel = min(wanted, picture.pixels() - 1);
  const int64_t first_pixel = int64_t(blockIdx.y) * picture.pixels(), here = first_pixel + pixel;
  const Corners corners = picture.corners(pixel, quarter, offsets + here * 8);

  float grad_dx = 0, grad_dy = 0;
  const int end = wanted == pixel ? quarter_start(quarter + 1, picture.channels) : 0;
  for (int channel = quarter_start(quarter, picture.channels) + lane; channel < end; channel += lanes) {
    const float grad = float(grad_output[here * picture.channels + channel]);
    float values[4];
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) {
      const int64_t at =
          (first_pixel + corners.pixel(corner, picture.width.value())) * picture.channels + channel;
      values[corner] = float(x[at]);
      atomicAdd(grad_x + at, grad * corners.weight(corner));
    }
    const float twist = (values[3] - values[2]) - (values[1] - values[0]);
    grad_dx += grad * fmaf(corners.y.fraction, twist, values[1] - values[0]);
    grad_dy += grad * fmaf(corners.x.fraction, twist, values[2] - values[0]);
  }
  for (int distance = 1; distance < lanes; distance *= 2) {
    grad_dx += __shfl_xor_sync(kFullWarp, grad_dx, distance);
    grad_dy += __shfl_xor_sync(kFullWarp, grad_dy, distance);
  }
  if (wanted == pixel && lane == 0) {
    grad_offsets[here * 8 + quarter] = T(corners.x.inside ? grad_dx : 0.f);
    grad_offsets[here * 8 + 4 + quarter] = T(corners.y.inside ? grad_dy : 0.f);
  }
}

unhaze_status check(int64_t batch, int64_t height, int64_t width, int64_t channels) {
  UNHAZE_TRY(check_sizes({batch, height, width, channels}));
  const bool fits = height * width * std::max<int64_t>(channels, 8) <= INT32_MAX;
  return fits ? UNHAZE_OK : fail(UNHAZE_TOO_LARGE, "one picture has 2^31 elements or more");
}

template <typename T, int V>
unhaze_status launch_output(int64_t batch, Picture picture, const void* x, const void* offsets, void* output,
                            unhaze_stream stream) {
  const Divisor vectors(picture.channels / V);
  const dim3 grid(unsigned(ceil_div<int64_t>(picture.pixels() * vectors.value(), kThreads)), unsigned(batch));
  return launch(shift_output<T, V>, grid, kThreads, 0, stream, picture, vectors, static_cast<const T*>(x),
                static_cast<const T*>(offsets), static_cast<T*>(output));
}

}  // namespace
}  // namespace unhaze::shift

using namespace unhaze;
using namespace unhaze::shift;

unhaze_status unhaze_deform_shift(unhaze_dtype dtype, int64_t batch, int64_t height, int64_t width,
                                  int64_t channels, const void* x, const void* offsets, void* output,
                                  unhaze_stream stream) {
  UNHAZE_TRY(check(batch, height, width, channels));
  UNHAZE_TRY(check_pointers({x, offsets, output}, element_bytes(dtype)));
  const Picture picture{int(height), int(channels), Divisor(width)};
  const bool wide = channels % 4 == 0 && aligned({x, output});
  if (wide && dtype == UNHAZE_FLOAT16 && channels % 8 == 0) {
    return launch_output<__half, 8>(batch, picture, x, offsets, output, stream);
  }
  return with_elements<4>(dtype, wide, [&](auto elements) {
    using E = decltype(elements);
    return launch_output<typename E::Type, E::kCount>(batch, picture, x, offsets, output, stream);
  });
}

unhaze_status unhaze_deform_shift_backward(unhaze_dtype dtype, int64_t batch, int64_t height, int64_t width,
                                           int64_t channels, const void* x, const void* offsets,
                                           const void* grad_output, float* grad_x, void* grad_offsets,
                                           unhaze_stream stream) {
  UNHAZE_TRY(check(batch, height, width, channels));
  UNHAZE_TRY(check_pointers({x, offsets, grad_output, grad_offsets}, element_bytes(dtype)));
  UNHAZE_TRY(check_pointers({grad_x}, sizeof(float)));
  const Picture picture{int(height), int(channels), Divisor(width)};
  int lane_bits = 0;
  while (lane_bits < 3 && 4 << lane_bits < channels) ++lane_bits;
  const dim3 grid(unsigned(ceil_div<int64_t>(height * width << (lane_bits + 2), kThreads)), unsigned(batch));
  UNHAZE_TRY(fill_with_zeros(grad_x, batch * height * width * channels * sizeof(float), stream));
  return with_element_type(dtype, [&](auto zero) {
    using T = decltype(zero);
    return launch(shift_gradient<T>, grid, kThreads, 0, stream, picture, lane_bits, static_cast<const T*>(x),
                  static_cast<const T*>(offsets), static_cast<const T*>(grad_output), grad_x,
                  static_cast<T*>(grad_offsets));
  });
}

// What the frame kernels share.
#pragma once

#include "common.cuh"

namespace unhaze {

constexpr int kFramesPerLaunch = 16;  // their descriptions travel in the 4 KB of a kernel's parameters

inline unhaze_status check_pictures(int64_t count, int64_t height, int64_t width) {
  UNHAZE_TRY(check_sizes({count, height, width}));
  return check_size(height, width);
}

__host__ __device__ inline bool is_yuv(int layout) { return layout == UNHAZE_I420 || layout == UNHAZE_NV12; }

inline unhaze_status check_frame(const unhaze_frame& frame) {
  UNHAZE_TRY(check_frame(&frame, UNHAZE_BGR16));
  const int alignment = frame.layout == UNHAZE_BGR8 ? 1 : 2;
  UNHAZE_TRY(check_pointers({frame.planes[0]}, alignment));
  return frame.pitches[0] % alignment ? fail(UNHAZE_BAD_ARGUMENT, "a pitch is odd") : UNHAZE_OK;
}

// One channel of a picture.
template <typename T>
struct Channel {
  T* first;
  int64_t pitch;  // in elements, as `step` is
  int step;

  __device__ __forceinline__ T& operator()(int x, int y) const { return first[y * pitch + x * step]; }
};

// `Planes` has a frame's `planes` and `pitches`. Channel 0 is Y, 1 is U and 2 is V.
template <typename Planes>
__device__ __forceinline__ Channel<uint8_t> yuv_channel(const Planes& frame, int layout, int channel) {
  const bool interleaved = channel > 0 && layout == UNHAZE_NV12;
  const int plane = interleaved ? 1 : channel;
  return {static_cast<uint8_t*>(frame.planes[plane]) + channel - plane, frame.pitches[plane],
          1 + interleaved};
}

// Channel 0 is R.
template <typename T, typename Planes>
__device__ __forceinline__ Channel<T> rgb_channel(const Planes& frame, int channel) {
  return {static_cast<T*>(frame.planes[0]) + 2 - channel, frame.pitches[0] / int(sizeof(T)), 3};
}

template <typename T>
constexpr float kPeak = sizeof(T) == 1 ? 255.f : 65535.f;

__device__ __forceinline__ float affine(const float (&row)[4], float a, float b, float c) {
  return row[0] * a + row[1] * b + row[2] * c + row[3];
}

__device__ __forceinline__ float interpolate(float a, float b, float share) { return a + share * (b - a); }

// NaN becomes 0.
__device__ __forceinline__ float clip(float value, float peak) { return fminf(fmaxf(value, 0.f), peak); }

}  // namespace unhaze

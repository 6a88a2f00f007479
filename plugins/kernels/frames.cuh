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

__host__ __device__ inline int sample_bytes(int layout) {
  return layout == UNHAZE_PLANAR_FLOAT ? 4 : layout == UNHAZE_BGR16 ? 2 : 1;
}

inline unhaze_status check_frame(const unhaze_frame& frame) {
  UNHAZE_TRY(check_frame(&frame));
  if (frame.layout == UNHAZE_I420_10) return fail(UNHAZE_BAD_ARGUMENT, "10-bit YUV has no GPU kernels");
  const int alignment = sample_bytes(frame.layout);
  for (int i = 0; i < (frame.layout >= UNHAZE_PLANAR8 ? 3 : 1); ++i) {
    UNHAZE_TRY(check_pointers({frame.planes[i]}, alignment));
    if (frame.pitches[i] % alignment) return fail(UNHAZE_BAD_ARGUMENT, "a pitch is not of whole samples");
  }
  return UNHAZE_OK;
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
__device__ __forceinline__ Channel<T> rgb_channel(const Planes& frame, int layout, int channel) {
  const bool planar = layout >= UNHAZE_PLANAR8;
  const int plane = planar ? channel : 0, first = planar ? 0 : layout == UNHAZE_RGB8 ? channel : 2 - channel;
  return {static_cast<T*>(frame.planes[plane]) + first, frame.pitches[plane] / int(sizeof(T)),
          planar ? 1 : 3};
}

// Calls `body` with a value of the type of an RGB layout's samples.
template <typename Body>
__device__ __forceinline__ void with_samples(int layout, Body body) {
  const int bytes = sample_bytes(layout);
  bytes == 1 ? body(uint8_t{}) : bytes == 2 ? body(uint16_t{}) : body(float{});
}

template <typename T>
constexpr float kPeak = sizeof(T) == 1   ? 255.f
                        : sizeof(T) == 2 ? 65535.f
                                         : 1.f;

// Added to a level before it is stored, so that whole ones are rounded.
template <typename T>
constexpr float kRounding = sizeof(T) < 4 ? 0.5f : 0.f;

__device__ __forceinline__ float affine(const float (&row)[4], float a, float b, float c) {
  return row[0] * a + row[1] * b + row[2] * c + row[3];
}

__device__ __forceinline__ float interpolate(float a, float b, float share) { return a + share * (b - a); }

// NaN becomes 0.
__device__ __forceinline__ float clip(float value, float peak) { return fminf(fmaxf(value, 0.f), peak); }

}  // namespace unhaze

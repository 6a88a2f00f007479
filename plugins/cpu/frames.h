// A frame's samples as vectors, for the frame kernels.
#pragma once

#include "vectors.h"

namespace unhaze {

inline bool is_yuv(int layout) {
  return layout == UNHAZE_I420 || layout == UNHAZE_NV12 || layout == UNHAZE_I420_10;
}

struct Format {
  float peak;
  bool blue_first = false;

  // Which of R, G and B a channel is.
  int colour(int channel) const { return blue_first ? 2 - channel : channel; }
};

// For each `unhaze_layout`.
constexpr Format kFormats[] = {{255}, {255}, {255, true}, {65535, true}, {255}, {1023}, {255}, {1}};

inline uint8_t* row_of(const unhaze_frame& frame, int plane, int y) {
  return static_cast<uint8_t*>(frame.planes[plane]) + int64_t(y) * frame.pitches[plane];
}

// xsimd converts between types of different widths lane by lane, and the compiler's own vectors do it at
// once.
template <typename T, typename Batch>
using Lanes = T __attribute__((ext_vector_type(Batch::size)));

// Samples x and on, of a row. Unless `Whole`, only `count` of them exist, and nothing past those is touched.
template <typename T, bool Whole, typename Batch = Ints>
UNHAZE_INLINE Batch read(const uint8_t* row, int x, int count) {
  Lanes<T, Batch> samples{};
  std::memcpy(&samples, row + x * sizeof(T), Whole ? sizeof samples : count * sizeof(T));
  const auto widened = __builtin_convertvector(samples, Lanes<typename Batch::value_type, Batch>);
  return __builtin_bit_cast(typename Batch::register_type, widened);
}

template <typename T, bool Whole, typename Batch>
UNHAZE_INLINE void write(uint8_t* row, int x, int count, Batch levels) {
  const auto wide = __builtin_bit_cast(Lanes<typename Batch::value_type, Batch>, levels.data);
  const auto samples = __builtin_convertvector(wide, Lanes<T, Batch>);
  std::memcpy(row + x * sizeof(T), &samples, Whole ? sizeof samples : count * sizeof(T));
}

UNHAZE_INLINE Ints to_levels(Floats values, float peak) {
  return xsimd::max(xsimd::nearbyint_as_int(xsimd::min(values, Floats(peak))), Ints(0));
}

// Calls step<Whole>(x, count) for each vector from `begin` up to `end`.
template <int Width = kLanes, typename Step>
UNHAZE_INLINE void along_row(int begin, int end, Step step) {
  int x = begin;
  for (; x + Width <= end; x += Width) step.template operator()<true>(x, Width);
  if (x < end) step.template operator()<false>(x, end - x);
}

// In a row whose `Channels` are interleaved, vectors this far apart have the same channel in each lane.
template <int Channels>
constexpr int kWholePixels = kLanes / Channels * Channels;

}  // namespace unhaze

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

using Bytes = xsimd::batch<uint8_t>;

// Holds a deep sample's change, and its sum over a block.
template <typename T>
using Wide = std::conditional_t<std::is_integral_v<T>, int32_t, float>;

template <typename T>
T* row_at(void* plane, int pitch, int y) {
  return reinterpret_cast<T*>(static_cast<uint8_t*>(plane) + int64_t(y) * pitch);
}

inline uint8_t* row_of(const unhaze_frame& frame, int plane, int y) {
  return row_at<uint8_t>(frame.planes[plane], frame.pitches[plane], y);
}

extern const bool is_amd;

// An AMD processor can keep such a line out of its last cache, where it would push out the result, the frame
// before that and the network. With the same hint, Intel's would keep it out of the second cache too.
UNHAZE_INLINE void prefetch_source(const uint8_t* line) {
  is_amd ? __builtin_prefetch(line, 0, 0) : __builtin_prefetch(line);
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

// The same for vectors of T. Before those of each whole line of the cache, it calls start_line(x).
template <typename T, int Width>
UNHAZE_INLINE void along_lines(int end, auto start_line, auto step) {
  constexpr int kCount = kLine / sizeof(T);
  int x = 0;
  for (; x + kCount <= end; x += kCount) {
    start_line(x);
#pragma unroll
    for (int i = 0; i < kCount; i += Width) step.template operator()<true>(x + i, Width);
  }
  along_row<Width>(x, end, step);
}

// Lane j of vector i becomes lane i of vector j.
UNHAZE_INLINE std::array<Floats, kLanes> transposed(std::array<Floats, kLanes> rows) {
  const auto zip = []<int... I>(Floats a, Floats b, auto first, std::integer_sequence<int, I...>) {
    return Floats(__builtin_shufflevector(a.data, b.data, first + I / 2 + I % 2 * kLanes...));
  };
  constexpr auto lanes = std::make_integer_sequence<int, kLanes>();
#pragma unroll
  for (int round = 1; round < kLanes; round *= 2) {
    const auto old = rows;
#pragma unroll
    for (int i = 0; i < kLanes / 2; ++i) {
      rows[2 * i] = zip(old[i], old[i + kLanes / 2], std::integral_constant<int, 0>(), lanes);
      rows[2 * i + 1] = zip(old[i], old[i + kLanes / 2], std::integral_constant<int, kLanes / 2>(), lanes);
    }
  }
  return rows;
}

// In a row whose `Channels` are interleaved, vectors this far apart have the same channel in each lane.
template <int Channels>
constexpr int kWholePixels = kLanes / Channels * Channels;

}  // namespace unhaze

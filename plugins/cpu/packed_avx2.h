// Parts and joins the channels of 32 packed pixels of 8 bits, in three quarters of the compiler's
// instructions.
//
// Two pixels are three words, and each half of a vector takes eight such pairs. Blends gather all the first,
// second and third words, which are then in the order that `place` gives.
#pragma once

#include <immintrin.h>

#include <array>

#include "vectors.h"

namespace unhaze::avx2 {

using Three = std::array<__m256i, 3>;

constexpr int place(int pair, int word) { return (3 * pair + word) % 8; }

// It is its own inverse.
UNHAZE_INLINE Three blended(const Three& v) {
  return {_mm256_blend_epi16(_mm256_blend_epi16(v[0], v[1], 0x92), v[2], 0x24),
          _mm256_blend_epi16(_mm256_blend_epi16(v[0], v[1], 0x24), v[2], 0x49),
          _mm256_blend_epi16(_mm256_blend_epi16(v[0], v[1], 0x49), v[2], 0x92)};
}

UNHAZE_INLINE __m256i shuffled(__m256i bytes, const std::array<int8_t, 16>& order) {
  const __m128i half = _mm_loadu_si128(reinterpret_cast<const __m128i*>(order.data()));
  return _mm256_shuffle_epi8(bytes, _mm256_broadcastsi128_si256(half));
}

// Each of a pair's six samples, less 128, in the high bytes of a vector.
UNHAZE_INLINE std::array<__m256i, 6> read_pairs(const uint8_t* pixels) {
  const auto* parts = reinterpret_cast<const __m128i*>(pixels);
  Three loaded;
  for (int i = 0; i < 3; ++i)
    loaded[i] = _mm256_loadu2_m128i(parts + i + 3, parts + i) ^ _mm256_set1_epi8(-128);
  const Three words = blended(loaded);
  std::array<__m256i, 6> samples;
#pragma unroll
  for (int i = 0; i < 6; ++i) {
    std::array<int8_t, 16> order;
    for (int pair = 0; pair < 8; ++pair)
      order[2 * pair] = -1, order[2 * pair + 1] = 2 * place(pair, i / 2) + i % 2;
    samples[i] = shuffled(words[i / 2], order);
  }
  return samples;
}

// From whole levels, which it clips.
UNHAZE_INLINE void write_pairs(uint8_t* pixels, const std::array<__m256i, 6>& levels) {
  Three words;
#pragma unroll
  for (int i = 0; i < 3; ++i) {
    std::array<int8_t, 16> order;
    for (int pair = 0; pair < 8; ++pair)
      order[2 * place(pair, i)] = pair, order[2 * place(pair, i) + 1] = pair + 8;
    words[i] = shuffled(_mm256_packus_epi16(levels[2 * i], levels[2 * i + 1]), order);
  }
  const Three joined = blended(words);
  auto* parts = reinterpret_cast<__m128i*>(pixels);
  for (int i = 0; i < 3; ++i) _mm256_storeu2_m128i(parts + i + 3, parts + i, joined[i]);
}

}  // namespace unhaze::avx2

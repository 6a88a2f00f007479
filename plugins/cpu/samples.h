// The two arithmetics that apply is written over, and a frame's samples in either.
//
// `Floats` hold numbers as they are. `Shorts` have twice the lanes, and hold them in fixed point: Qn has n
// bits after its point. Samples are Q8 about the middle level, gains Q11, and so their products Q4.
#pragma once

#include "frames.h"
#if defined(__AVX2__) && !defined(__AVX512BW__)
#define UNHAZE_PACKED_AVX2
#include "packed_avx2.h"
#endif

namespace unhaze {

using Shorts = xsimd::batch<int16_t>;

template <typename V>
constexpr bool kFixed = std::is_same_v<V, Shorts>;
// The level that a sample of 0 stands for.
template <typename V>
constexpr float kMiddle = kFixed<V> ? 128 : 0;
// What makes a level of a sample. `Shorts` are then rounded down, and `Floats` to the nearest.
template <typename V>
constexpr float kToLevel = kFixed<V> ? 128.5f : 0;

template <typename V>
UNHAZE_INLINE typename V::value_type in_bits(float value, int bits) {
  return kFixed<V> ? std::clamp(__builtin_rintf(value * float(1 << bits)), -32768.f, 32767.f) : value;
}

// Qa times Qb is Q(a + b - 15).
UNHAZE_INLINE Floats times(Floats a, Floats b) { return a * b; }
// These stop at the ends of the range.
UNHAZE_INLINE Floats plus(Floats a, Floats b) { return a + b; }
UNHAZE_INLINE Shorts plus(Shorts a, Shorts b) { return xsimd::sadd(a, b); }
UNHAZE_INLINE Floats minus(Floats a, Floats b) { return a - b; }
UNHAZE_INLINE Shorts minus(Shorts a, Shorts b) { return xsimd::ssub(a, b); }

// The same number, from Q`From` to Q`To`.
template <int From, int To, typename V>
UNHAZE_INLINE V shifted(V value) {
  if constexpr (!kFixed<V>)
    return value;
  else if constexpr (To > From)
    return value << (To - From);
  else
    return value >> (From - To);
}

// `pick` takes for each lane the element that `index_of` names, from a window of `kWindow`.
template <typename V>
constexpr int kWindow = kFixed<V> ? 8 : kLanes;
template <typename V>
using Index = std::conditional_t<kFixed<V>, int16_t, uint32_t>;
template <typename V>
Index<V> index_of(int element) {
  return kFixed<V> ? 0x100 + 0x202 * element : element;
}

UNHAZE_INLINE Floats pick(const float* window, xsimd::batch<uint32_t> indices) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  return _mm256_permutevar8x32_ps(load(window), indices);  // xsimd takes five instructions for it
#else
  return xsimd::swizzle(load(window), indices);
#endif
}

// `narrow` clips two vectors of levels to bytes, and interleaves them. `quarters` is a quarter of the sum of
// each two bytes, in Q7. SSE2 lacks the instructions, so it does not apply in fixed point.
#if defined(__aarch64__)
#define UNHAZE_FIXED_POINT
UNHAZE_INLINE Shorts times(Shorts a, Shorts b) { return vqrdmulhq_s16(a, b); }
UNHAZE_INLINE Shorts pick(const int16_t* window, Shorts indices) {
  return vreinterpretq_s16_u8(
      vqtbl1q_u8(vreinterpretq_u8_s16(vld1q_s16(window)), vreinterpretq_u8_s16(indices)));
}
UNHAZE_INLINE auto narrow(Shorts even, Shorts odd) {
  return vzip1q_u8(vcombine_u8(vqmovun_s16(even), uint8x8_t{}), vcombine_u8(vqmovun_s16(odd), uint8x8_t{}));
}
UNHAZE_INLINE Shorts quarters(Shorts bytes) {
  return vreinterpretq_s16_u16(vshlq_n_u16(vpaddlq_u8(vreinterpretq_u8_s16(bytes)), 5));
}
#elif defined(__AVX2__)
#define UNHAZE_FIXED_POINT
#ifdef __AVX512BW__
#define UNHAZE_X86(name) _mm512_##name
UNHAZE_INLINE __m512i repeated(__m128i part) { return _mm512_broadcast_i32x4(part); }
#else
#define UNHAZE_X86(name) _mm256_##name
UNHAZE_INLINE __m256i repeated(__m128i part) { return _mm256_broadcastsi128_si256(part); }
#endif
UNHAZE_INLINE Shorts times(Shorts a, Shorts b) { return UNHAZE_X86(mulhrs_epi16)(a, b); }
UNHAZE_INLINE Shorts pick(const int16_t* window, Shorts indices) {
  return UNHAZE_X86(shuffle_epi8)(repeated(_mm_loadu_si128((const __m128i*)window)), indices);
}
UNHAZE_INLINE auto narrow(Shorts even, Shorts odd) {
  const auto order = repeated(_mm_setr_epi8(0, 8, 1, 9, 2, 10, 3, 11, 4, 12, 5, 13, 6, 14, 7, 15));
  return UNHAZE_X86(shuffle_epi8)(UNHAZE_X86(packus_epi16)(even, odd), order);
}
UNHAZE_INLINE Shorts quarters(Shorts bytes) { return UNHAZE_X86(maddubs_epi16)(bytes, Shorts(0x2020)); }
#else
UNHAZE_INLINE Shorts times(Shorts a, Shorts b) {
  const Shorts high = _mm_mulhi_epi16(a, b), next_bits = _mm_srli_epi16(a * b, 14);
  return high + high + ((next_bits + Shorts(1)) >> 1);
}
#endif

template <typename T, int N>
using Vector = T __attribute__((ext_vector_type(N)));

// N samples from `x` on. Unless `Whole`, only `count` of them exist, and nothing past those is touched.
template <typename T, int N, bool Whole>
struct Stretch {
  typedef Vector<T, N> Unaligned __attribute__((aligned(1), may_alias));

  static UNHAZE_INLINE void read(const uint8_t* row, int x, int count, Vector<T, N>& samples) {
    if (Whole)
      samples = *reinterpret_cast<const Unaligned*>(row + x * sizeof(T));
    else
      std::memcpy(&(samples = 0), row + x * sizeof(T), count * sizeof(T));
  }

  static UNHAZE_INLINE void write(uint8_t* row, int x, int count, const Vector<T, N>& samples) {
    if (Whole)
      *reinterpret_cast<Unaligned*>(row + x * sizeof(T)) = samples;
    else
      std::memcpy(row + x * sizeof(T), &samples, count * sizeof(T));
  }
};

// Samples that lie side by side, in one lane of two vectors: neighbours in a row, or NV12's U and V.
template <typename V>
using Pair = std::array<V, 2>;

// Moves samples of type T between rows and vectors. They are read as Q8, and written from whole levels.
template <typename V, typename T, bool Whole>
struct Samples {
  static constexpr int kCount = 2 * V::size, kBits = 8 * sizeof(T);
  using Stored = Vector<T, kCount>;
  using Both = Vector<std::conditional_t<sizeof(T) == 1, uint16_t, uint32_t>, V::size>;

  unsigned x, count;  // of the pixels
  float peak;
  int64_t ahead;  // bytes to what will be read a few rows on

  UNHAZE_INLINE Pair<V> read(const uint8_t* row) const {
    prefetch<true>(row + x * sizeof(T), kCount);
    Stored samples;
    Stretch<T, kCount, Whole>::read(row, x, count, samples);
    return split(samples);
  }

  UNHAZE_INLINE void write(uint8_t* row, Pair<V> levels) const {
    prefetch(row + x * sizeof(T), kCount);
    Stored samples;
    join(levels, samples);
    Stretch<T, kCount, Whole>::write(row, x, count, samples);
  }

  // The mean of each square of four, in Q7 about the middle level.
  UNHAZE_INLINE V read_mean(const uint8_t* top, const uint8_t* bottom) const {
    if constexpr (kFixed<V>) {
      const auto part = [&](const uint8_t* row) {
        return quarters(unhaze::read<uint16_t, Whole, V>(row, x / 2, count / 2));
      };
      return part(top) + part(bottom) - V(128 << 7);
    } else {
      const Pair<V> a = read(top), b = read(bottom);
      return (a[0] + a[1] + b[0] + b[1]) * 0.25f;
    }
  }

  // Of a row with half as many samples.
  UNHAZE_INLINE V read_half(const uint8_t* row) const {
    prefetch<true>(row + x / 2 * sizeof(T), V::size);
    if constexpr (kFixed<V>)
      return unhaze::read<T, Whole, V>(row, x / 2, count / 2) << 8 ^ V(INT16_MIN);
    else
      return xsimd::to_float(unhaze::read<T, Whole>(row, x / 2, count / 2));
  }

  UNHAZE_INLINE void write_half(uint8_t* row, V levels) const {
    if constexpr (kFixed<V>)
      unhaze::write<T, Whole>(row, x / 2, count / 2, xsimd::clip(levels, V(0), V(255)));
    else
      unhaze::write<T, Whole>(row, x / 2, count / 2, to_levels(levels, peak));
  }

  // Of a row with three channels in turn. Compilers know these shuffles, and mostly have short forms.
  UNHAZE_INLINE std::array<Pair<V>, 3> read_packed(const uint8_t* row) const {
    prefetch<true>(row + 3 * x * sizeof(T), 3 * kCount);
#ifdef UNHAZE_PACKED_AVX2
    if constexpr (kFixed<V> && Whole) {
      const auto six = avx2::read_pairs(row + 3 * x);
      return {{{six[0], six[3]}, {six[1], six[4]}, {six[2], six[5]}}};
    }
#endif
    Vector<T, 3 * kCount> all;
    Stretch<T, 3 * kCount, Whole>::read(row, 3 * x, 3 * count, all);
    return [&]<int... I>(std::integer_sequence<int, I...>) __attribute__((always_inline)) {
      return std::array{split(__builtin_shufflevector(all, all, 3 * I...)),
                        split(__builtin_shufflevector(all, all, 3 * I + 1 ...)),
                        split(__builtin_shufflevector(all, all, 3 * I + 2 ...))};
    }(std::make_integer_sequence<int, kCount>());
  }

  UNHAZE_INLINE void write_packed(uint8_t* row, const std::array<Pair<V>, 3>& levels) const {
    prefetch(row + 3 * x * sizeof(T), 3 * kCount);
#ifdef UNHAZE_PACKED_AVX2
    if constexpr (kFixed<V> && Whole) {
      const auto& [a, b, c] = levels;
      return avx2::write_pairs(row + 3 * x, {a[0], b[0], c[0], a[1], b[1], c[1]});
    }
#endif
    Stored parts[3];
    for (int c = 0; c < 3; ++c) join(levels[c], parts[c]);
    [&]<int... I, int... J>(std::integer_sequence<int, I...>,
                            std::integer_sequence<int, J...>) __attribute__((always_inline)) {
      const Vector<T, 3 * kCount> all = __builtin_shufflevector(
          __builtin_shufflevector(parts[0], parts[1], I...),
          __builtin_shufflevector(parts[2], parts[2], (I < kCount ? I : -1)...), J % 3 * kCount + J / 3 ...);
      Stretch<T, 3 * kCount, Whole>::write(row, 3 * x, 3 * count, all);
    }(std::make_integer_sequence<int, 2 * kCount>(), std::make_integer_sequence<int, 3 * kCount>());
  }

  // Prefetches these pixels of another row. A hint for the second cache alone was slower.
  UNHAZE_INLINE void fetch(const uint8_t* row, int channels = 1) const {
    for (size_t line = 0; line < channels * kCount * sizeof(T); line += kLine)
      __builtin_prefetch(row + channels * x * sizeof(T) + line);
  }

 private:
  static constexpr int kSoon = 5 * kLine;

  // The processor's own prefetch does not look far enough ahead, at this much arithmetic. The terms then push
  // those lines out of the first cache, so they are asked for again just before their turn.
  template <bool OfSource = false>
  UNHAZE_INLINE void prefetch(const uint8_t* from, int samples) const {
    for (size_t line = 0; line < samples * sizeof(T); line += kLine) {
      OfSource ? prefetch_source(from + line + ahead) : __builtin_prefetch(from + line + ahead);
      __builtin_prefetch(from + line + kSoon, 0, OfSource ? 0 : 3);
    }
  }

  template <typename Batch, typename From>
  static UNHAZE_INLINE Batch as(const From& from) {
    return __builtin_bit_cast(typename Batch::register_type, from);
  }

  static UNHAZE_INLINE Pair<V> split(const Stored& samples) {
    if constexpr (kFixed<V>) {
      const V both = as<V>(samples) ^ V(int16_t(0x8080));
      return {both << 8, both & V(int16_t(0xff00))};
    } else if constexpr (std::is_integral_v<T>) {
      const auto both = __builtin_convertvector(__builtin_bit_cast(Both, samples), Lanes<uint32_t, V>);
      return {xsimd::to_float(as<Ints>(both & ((1 << kBits) - 1))), xsimd::to_float(as<Ints>(both >> kBits))};
    } else {
      return {as<V>(samples.even), as<V>(samples.odd)};
    }
  }

  UNHAZE_INLINE void join(Pair<V> levels, Stored& samples) const {
    if constexpr (kFixed<V>) {
      samples = __builtin_bit_cast(Stored, narrow(levels[0], levels[1]));
    } else if constexpr (std::is_integral_v<T>) {
      const Ints both = to_levels(levels[0], peak) | to_levels(levels[1], peak) << kBits;
      const auto lanes = __builtin_bit_cast(Lanes<uint32_t, V>, both.data);
      samples = __builtin_bit_cast(Stored, __builtin_convertvector(lanes, Both));
    } else {
      samples = 0;
      samples.even = __builtin_bit_cast(Lanes<T, V>, xsimd::clip(levels[0], V(0), V(peak)).data);
      samples.odd = __builtin_bit_cast(Lanes<T, V>, xsimd::clip(levels[1], V(0), V(peak)).data);
    }
  }
};

}  // namespace unhaze

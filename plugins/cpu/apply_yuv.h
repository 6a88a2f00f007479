// Apply, for 4:2:0. A lane is one sample of chroma, or the two of luma under it in a row.
#pragma once

#include "apply_limits.h"
#include "comparer.h"
#include "enlarge.h"

namespace unhaze {

// `Limited` is for maps that have a gain of luma. Their one gain for R, G and B keeps Y, U and V apart. Three
// gains mix them, and then all of the new luma but its own gain's term is enlarged from chroma's size.
template <typename V, bool Limited>
class ApplyYuv {
  using Number = typename V::value_type;

 public:
  ApplyYuv(Arena& arena, const unhaze_maps& maps, const unhaze_frame& source)
      : maps_(maps),
        columns_(source.width / 2),
        luma_(arena, maps, source.width, source.height),
        chroma_(arena, maps, columns_, source.height / 2),
        rest_(arena.take<Number>(columns_ + 2 * V::size) + V::size),
        upper_{arena.take<Number>(columns_), arena.take<Number>(columns_)},
        lower_{arena.take<Number>(columns_), arena.take<Number>(columns_)} {}

  // False if the numbers left the range of the arithmetic. The target is then wrong.
  template <typename T, bool Interleaved>
  bool run(const unhaze_formula& formula, const unhaze_frame& source, const unhaze_frame& target,
           Comparer comparer) {
    const Limits<V> limits(maps_, formula, source.to_yuv[0][3], 1 / source.to_rgb[0][0]);
    set_terms(source);
    for (int y = 0; y < source.height / 2; ++y) {
      std::swap(upper_, lower_);
      chroma_row<T, Interleaved>(source, target, limits, y);
      if (y) luma_row<T>(source, target, limits, comparer, 2 * y - 1, upper_, lower_);
      luma_row<T>(source, target, limits, comparer, 2 * y, lower_, y ? upper_ : lower_);
      comparer.advance(2 * y + 1);
    }
    luma_row<T>(source, target, limits, comparer, source.height - 1, lower_, lower_);
    comparer.advance(source.height);
    // The sum of all but an output's own term must fit too.
    for (int i = 0; !Limited && i < 3; ++i) {
      const auto largest = [&](int j) { return chroma_.largest(plain(i, j)); };
      if (largest((i + 1) % 3) + largest((i + 2) % 3) + largest(3) > 32700) return false;
    }
    return luma_.fit() && chroma_.fit() && limits.fit;
  }

 private:
  // What input j, of Y, U, V and 1, adds to output i.
  Term term_of(const unhaze_frame& frame, int i, int j, float strength) const {
    Term term{j == 3 ? 4 : 11};
    for (int c = 0; c < 3; ++c) {
      const float *to_rgb = frame.to_rgb[c], weight = strength * frame.to_yuv[i][c];
      // Luma's own gain is about level 0 in plain maps.
      const float middles = kMiddle<V> * ((i || Limited ? to_rgb[0] : 0) + to_rgb[1] + to_rgb[2]);
      term.gain[c] = weight * (to_rgb[j] + (j == 3 ? middles : 0));
      term.offset[c] = j == 3 ? weight : 0;
    }
    return term;
  }

  // The terms of plain maps at chroma's size, which lack luma's own gain.
  static constexpr int plain(int i, int j) { return 4 * i + j - 1; }
  // Those of limited maps, at either size.
  enum { kGain, kOffsets };

  void set_terms(const unhaze_frame& frame) {
    const float strength = maps_.strength;
    if constexpr (Limited) {
      luma_.terms[kGain] = {.bits = 11, .constant = 1, .gain = {1}, .luma_gain = 1};
      (luma_.terms[kOffsets] = term_of(frame, 0, 3, 1)).luma_gain = kMiddle<V> - frame.to_yuv[0][3];
      chroma_.terms[kGain] = {.bits = 11, .most = 2048 * 13, .gain = {strength}};
      for (int i = 1; i < 3; ++i) {
        Term& offset = chroma_.terms[kOffsets + i - 1] = term_of(frame, i, 3, strength);
        offset.most = 16 * 1500;
        offset.constant = -kFixed<V> / 32.f;
      }
    } else {
      Term& gain = luma_.terms[kGain] = term_of(frame, 0, 0, strength);
      gain.bits = 12;
      gain.constant = 1;
      for (int index = 0; index < 11; ++index) {
        const int i = (index + 1) / 4, j = (index + 1) % 4;
        Term& term = chroma_.terms[index] = term_of(frame, i, j, strength);
        if (j == i) term.constant = 1;
        if (j == 3) term.constant = kToLevel<V> - (i ? 0 : kMiddle<V>)-kFixed<V> / 32.f;
      }
    }
  }

  // Writes a row of U and V. For plain maps, it leaves the rest of the new luma in `lower_`.
  template <typename T, bool Interleaved>
  UNHAZE_INLINE void chroma_row(const unhaze_frame& source, const unhaze_frame& target,
                                const Limits<V> limits, int y) {
    const auto terms = chroma_.row(y);
    const uint8_t *top = row_of(source, 0, 2 * y), *bottom = row_of(source, 0, 2 * y + 1);
    const uint8_t *old_u = row_of(source, 1, y), *old_v = row_of(source, Interleaved ? 1 : 2, y);
    uint8_t *new_u = row_of(target, 1, y), *new_v = row_of(target, Interleaved ? 1 : 2, y);
    const float peak = kFormats[source.layout].peak;
    const int64_t ahead = int64_t(4) * source.pitches[0];
    Number* const rest = rest_;

    along_row<2 * V::size>(0, source.width, [=]<bool Whole>(int x, int count) __attribute__((always_inline)) {
      const Samples<V, T, Whole> samples{unsigned(x), unsigned(count), peak, ahead};
      const auto term = [&](int index) { return terms.at(index, samples.x / 2); };
      const V mean = samples.read_mean(top, bottom);
      const Pair<V> uv =
          Interleaved ? samples.read(old_u) : Pair<V>{samples.read_half(old_u), samples.read_half(old_v)};
      Pair<V> result;
      if constexpr (Limited) {
        const auto correct = [&](auto faded) __attribute__((always_inline)) {
          const V gain = V(in_bits<V>(1, 11)) + faded(term(kGain));
#pragma unroll
          for (int c = 0; c < 2; ++c) {
            const V offset = V(in_bits<V>(kToLevel<V>, 4)) + faded(term(kOffsets + c));
            result[c] = shifted<4, 0>(plus(times(gain, uv[c]), offset));
          }
        };
        if (limits.may_fade(mean))
          correct([share = limits.minus_fade(mean)](V change) { return -times(change, share); });
        else
          correct([](V change) { return change; });
      } else {
        const V inputs[] = {shifted<7, 8>(mean), uv[0], uv[1]};
        const auto others = [&](int i, int j, int k) {
          return times(term(plain(i, j)), inputs[j]) + times(term(plain(i, k)), inputs[k]) +
                 term(plain(i, 3));
        };
        others(0, 1, 2).store_aligned(rest + x / 2);
        result[0] = shifted<4, 0>(plus(times(term(plain(1, 1)), uv[0]), others(1, 0, 2)));
        result[1] = shifted<4, 0>(plus(times(term(plain(2, 2)), uv[1]), others(2, 0, 1)));
      }
      if (Interleaved) return samples.write(new_u, result);
      samples.write_half(new_u, result[0]);
      samples.write_half(new_v, result[1]);
    });
    if (!Limited) enlarge_rest();
  }

  static UNHAZE_INLINE V a_quarter_towards(const Number* near, const Number* far) {
    const V quarter = in_bits<V>(0.25f, 15), from = V::load_unaligned(near);
    return from - times(from, quarter) + times(V::load_unaligned(far), quarter);
  }

  UNHAZE_INLINE void enlarge_rest() {
    const auto [rest, columns, sides] = std::tuple(rest_, columns_, lower_);
    rest[-1] = rest[0];
    rest[columns] = rest[columns - 1];
    for (int x = 0; x < columns; x += V::size) {
      a_quarter_towards(rest + x, rest + x - 1).store_aligned(sides[0] + x);
      a_quarter_towards(rest + x, rest + x + 1).store_aligned(sides[1] + x);
    }
  }

  // `near` and `far` are what `chroma_row` left for the two rows of chroma around this one.
  template <typename T>
  __attribute__((noinline)) void luma_row(const unhaze_frame& source, const unhaze_frame& target,
                                          const Limits<V>& given, const Comparer& comparer, int y,
                                          Pair<Number*> near, Pair<Number*> far) {
    const auto terms = luma_.row(y);
    const uint8_t *from = row_of(source, 0, y), *earlier = comparer.earlier_row(target, 0, y);
    uint8_t* to = row_of(target, 0, y);
    const float peak = kFormats[source.layout].peak;
    const int64_t ahead = int64_t(4) * source.pitches[0];
    const Limits<V> limits = given;
    const bool is_full = maps_.strength == 1;  // Then none of the old luma is mixed in.

    along_row<2 * V::size>(0, source.width, [=]<bool Whole>(int x, int count) __attribute__((always_inline)) {
      const Samples<V, T, Whole> samples{unsigned(x), unsigned(count), peak, ahead};
      const int lane = samples.x / 2;
      samples.fetch(earlier);
      Pair<V> pair = samples.read(from);
      const auto correct = [&]<bool Ordinary, bool Full = false>() __attribute__((always_inline)) {
#pragma unroll
        for (int side = 0; side < 2; ++side) {
          const V luma = pair[side], gain = terms.at(kGain, lane, side);
          if constexpr (Limited) {
            const V asked = plus(times(gain, luma), terms.at(kOffsets, lane, side));
            pair[side] =
                shifted<4, 0>(limits.template changed<Ordinary, Full>(luma, asked, in_bits<V>(1, 11)));
          } else {
            const V own = times(gain, shifted<8, 7>(luma) + V(in_bits<V>(kMiddle<V>, 7)));
            pair[side] = shifted<4, 0>(plus(own, a_quarter_towards(near[side] + lane, far[side] + lane)));
          }
        }
      };
      if (Limited && limits.are_ordinary(xsimd::min(pair[0], pair[1]), xsimd::max(pair[0], pair[1])))
        is_full ? correct.template operator()<true, true>() : correct.template operator()<true>();
      else
        correct.template operator()<false>();
      samples.write(to, pair);
    });
  }

  const unhaze_maps& maps_;
  int columns_;
  Enlarged<V, Limited ? 2 : 1, 2> luma_;
  Enlarged<V, Limited ? 3 : 11, 1> chroma_;
  Number* rest_;
  Pair<Number*> upper_, lower_;  // `rest_` at luma's even and odd columns
};

}  // namespace unhaze

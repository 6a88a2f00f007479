// Apply, for RGB in any order, packed or in planes.
#pragma once

#include "apply_limits.h"
#include "comparer.h"
#include "enlarge.h"

namespace unhaze {

// `Limited` is for maps that have a gain of luma. Channels are numbered as they lie in the frame.
template <typename V, bool Limited>
class ApplyRgb {
 public:
  ApplyRgb(Arena& arena, const unhaze_maps& maps, const unhaze_frame& source)
      : maps_(maps), terms_(arena, maps, source.width, source.height) {}

  // False if the numbers left the range of the arithmetic. The target is then wrong.
  template <typename T, bool Packed>
  bool run(const unhaze_formula& formula, const unhaze_frame& source, const unhaze_frame& target,
           Comparer comparer) {
    // A row of terms fills the first cache, so this many rows of pixels share each reading of it. Planes are
    // three times as many streams of addresses.
    constexpr int kRows = Packed ? 4 : 2;
    const Format format = kFormats[source.layout];
    const Limits<V, !std::is_integral_v<T>> limits(maps_, formula, 0, format.peak);
    V weights[3];
    for (int c = 0; c < 3; ++c) weights[c] = in_bits<V>(formula.luma[format.colour(c)], 15);
    set_terms(formula, format);

    for (int y = 0; y < source.height;) {
      struct {
        typename Terms::Row terms;
        uint8_t *from[3], *to[3];
        const uint8_t* earlier[3];
      } rows[kRows], *end = rows;
      do {
        end->terms = terms_.row(y);
        for (int c = 0; c < (Packed ? 1 : 3); ++c) {
          end->from[c] = row_of(source, c, y), end->to[c] = row_of(target, c, y);
          end->earlier[c] = comparer.earlier_row(target, c, y);
        }
      } while (++y, ++end != rows + kRows && terms_.is_near(y));

      const auto step = [=, first = +rows, ahead = int64_t(kRows) * source.pitches[0]]<bool Whole>(
                            unsigned x, unsigned count) __attribute__((always_inline)) {
        const Samples<V, T, Whole> samples{x, count, format.peak, ahead};
        // Each stage takes all the rows before the next does. As one, they are a longer chain of waits than a
        // processor can look past.
        Pixels all[kRows];
        const auto each_row = [&](auto stage) __attribute__((always_inline)) {
#pragma nounroll
          for (auto row = first; row != end; ++row) {
            stage(*row, all[row - first],
                  [&](int index, int side) { return row->terms.at(index, x / 2, side); });
          }
        };
        V least = 0, most = 0;
        each_row([&](auto& row, Pixels& pixels, auto) {
          for (int c = 0; c < (Packed ? 1 : 3); ++c) samples.fetch(row.earlier[c], Packed ? 3 : 1);
          Colours& rgb = pixels.rgb;
          if constexpr (Packed)
            rgb = samples.read_packed(row.from[0]);
          else
            rgb = {samples.read(row.from[0]), samples.read(row.from[1]), samples.read(row.from[2])};
          for (int side = 0; Limited && side < 2; ++side) {
            pixels.luma[side] = plus(times(rgb[0][side], weights[0]) + times(rgb[1][side], weights[1]),
                                     times(rgb[2][side], weights[2]));
            least = xsimd::min(least, pixels.luma[side]), most = xsimd::max(most, pixels.luma[side]);
          }
        });
        const auto finish = [&]<bool Ordinary>() __attribute__((always_inline)) {
          if constexpr (Limited)
            each_row([&](auto&, Pixels& pixels, auto term) { limit<Ordinary>(pixels, limits, term); });
          each_row([&](auto& row, const Pixels& pixels, auto term) {
            const auto levels = levels_of<Ordinary>(pixels, term);
            if constexpr (Packed)
              samples.write_packed(row.to[0], levels);
            else
              for (int c = 0; c < 3; ++c) samples.write(row.to[c], levels[c]);
          });
        };
        if (Limited && Whole && limits.are_ordinary(least, most))
          finish.template operator()<true>();
        else
          finish.template operator()<false>();
      };
      along_row<2 * V::size>(0, source.width, step);
      comparer.advance(y);
    }
    return terms_.fit() && limits.fit;
  }

 private:
  using Terms = Enlarged<V, 6, 2>;

  using Colours = std::array<Pair<V>, 3>;
  struct Pixels {
    Colours rgb;
    // Of limited maps: a channel's new level is `gain` times it, its offset as it fades, and `shared`.
    Pair<V> luma, gain, shared, minus_fade;
  };

  // Plain maps have three gains, and limited ones these.
  enum { kOffsets = 0, kGains = 3, kColourGain = 3, kLumaGain, kLumaOffset };

  void set_terms(const unhaze_formula& formula, Format format) {
    const float strength = maps_.strength, peak = format.peak;
    Term* terms = terms_.terms;
    for (int c = 0; c < 3; ++c) {
      const int colour = format.colour(c);
      Term& offset = terms[kOffsets + c] = {4};
      offset.offset[colour] = strength * peak;
      if (Limited) {
        offset.most = 16 * 1500;
        for (int i = 0; i < 3; ++i) offset.offset[i] -= strength * peak * formula.luma[i];
      } else {
        offset.constant = kToLevel<V> - kFixed<V> / 32.f;
        offset.gain[colour] = strength * kMiddle<V>;
        (terms[kGains + c] = {.bits = 11, .constant = 1}).gain[colour] = strength;
      }
    }
    if (!Limited) return;
    terms[kColourGain] = {.bits = 11, .most = 2048 * 12, .constant = 1, .gain = {strength}};
    terms[kLumaGain] = {.bits = 11, .constant = 1, .gain = {1}, .luma_gain = 1};
    terms[kLumaOffset] = {.bits = 4, .gain = {kMiddle<V>}, .luma_gain = kMiddle<V>};
    for (int i = 0; i < 3; ++i) terms[kLumaOffset].offset[i] = peak * formula.luma[i];
  }

  template <bool Ordinary>
  static UNHAZE_INLINE void limit(Pixels& pixels, const auto& limits, auto term) {
    for (int side = 0; side < 2; ++side) {
      const V luma = pixels.luma[side], one = in_bits<V>(1, 11);
      V gain = term(kColourGain, side);
      if (!Ordinary) {
        pixels.minus_fade[side] = limits.minus_fade(shifted<8, 7>(luma));
        gain = one + times(one - gain, pixels.minus_fade[side]);
      }
      const V asked = plus(times(term(kLumaGain, side), luma), term(kLumaOffset, side));
      pixels.shared[side] = limits.template changed<Ordinary>(luma, asked, one - gain);
      pixels.gain[side] = gain;
    }
  }

  template <bool Ordinary>
  static UNHAZE_INLINE Colours levels_of(const Pixels& pixels, auto term) {
    Colours levels;
#pragma unroll
    for (int side = 0; side < 2; ++side) {
#pragma unroll
      for (int c = 0; c < 3; ++c) {
        const V sample = pixels.rgb[c][side], offset = term(kOffsets + c, side);
        if constexpr (Limited) {
          const V level = plus(times(pixels.gain[side], sample), pixels.shared[side]);
          levels[c][side] = shifted<4, 0>(Ordinary ? plus(level, offset)
                                                   : minus(level, times(offset, pixels.minus_fade[side])));
        } else {
          levels[c][side] = shifted<4, 0>(plus(times(term(kGains + c, side), sample), offset));
        }
      }
    }
    return levels;
  }

  const unhaze_maps& maps_;
  Terms terms_;
};

}  // namespace unhaze

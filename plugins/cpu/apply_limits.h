// The part of the formula that is not linear: luma's limits and tone curve, and colour's fade.
//
// Nine tenths of real fog are `Ordinary`: neither under black, nor so near white that colour fades or that
// white's limit is nearer than the toe. Those take fewer instructions, to the same result.
#pragma once

#include "samples.h"

namespace unhaze {

// Unless `Clipped`, no luma is past black or white. Lumas are about the middle level, as samples are.
template <typename V, bool Clipped = true>
class Limits {
 public:
  // `black` is a level, and `span` is from there to white.
  Limits(const unhaze_maps& maps, const unhaze_formula& formula, float black, float span) {
    const float least = black - kMiddle<V>, most = least + span, strength = maps.strength;
    const float near = std::min(formula.white / (formula.white + formula.toe), 1 - 1 / formula.fade);
    black_ = in_bits<V>(least, 8);
    white_ = in_bits<V>(most, 8);
    near_white_ = in_bits<V>(least + span * near, 8);
    toe_ = towards(least, formula.toe);
    shoulder_ = towards(most, formula.shoulder);
    dimmed_ = towards(most, -formula.white);
    fade_ = number(-formula.fade / span, 19);
    strength_ = number(strength, 11);
    const float tone = strength * maps.tone / span;
    square_ = number(-tone, 20);
    linear_ = number(strength + tone * (least + most), 12);
    // Rounding down from sixteenths would take every tie up, so half of one is taken off.
    constant_ = number(kToLevel<V> - kFixed<V> / 32.f - tone * least * most, 4);
    // Luma must stay between black and white.
    fit &= !kFixed<V> || (std::max(formula.toe, formula.shoulder) <= 1 && strength >= 0 && strength <= 1);
  }

  bool fit = true;  // whether the constants are in the range of the arithmetic

  // From the least and the most of some lumas, in Q8.
  UNHAZE_INLINE bool are_ordinary(V least, V most) const {
    return xsimd::none(Clipped ? (least < black_) | (most > near_white_) : most > near_white_);
  }

  // Whether any colour fades at these lumas, in Q7.
  UNHAZE_INLINE bool may_fade(V luma) const { return xsimd::any(luma > shifted<8, 7>(near_white_)); }

  // The change of a luma, plus `kToLevel` and `share` times that luma, in Q4. `asked` is what the maps would
  // make of it without limits. Luma is Q8, and the share Q11. With `Replaces`, the share is the strength.
  template <bool Ordinary, bool Replaces = false>
  UNHAZE_INLINE V changed(V luma, V asked, V share) const {
    constexpr bool kBeyond = Clipped && !Ordinary;
    const V within = kBeyond ? xsimd::clip(luma, black_, white_) : luma;
    if (kBeyond) asked = minus(asked, shifted<8, 4>(luma - within));
    const V least = Ordinary ? toe_(within) : xsimd::max(toe_(within), dimmed_(within));
    const V limited = shifted<4, 7>(xsimd::min(xsimd::max(asked, least), shoulder_(within)));
    if constexpr (!kFixed<V> && !Ordinary) {  // As differences, so that white stays white to the last bit.
      return strength_ * (limited - within) + square_ * (limited - black_) * (limited - white_) +
             share * luma;
    }
    const V toned = times(times(limited, square_) + linear_, limited) + constant_;
    if (Replaces && !kBeyond) return toned;
    return toned + (kBeyond ? times(share, luma) - times(strength_, within) : times(share - strength_, luma));
  }

  // The share of colour's change that is kept, in Q15, from luma in Q7. It is negated, since Q15 has -1 but
  // not 1.
  UNHAZE_INLINE V minus_fade(V luma) const {
    const V room = xsimd::max(shifted<8, 7>(white_) - luma, V(0));
    return shifted<11, 15>(xsimd::max(times(room, fade_), V(in_bits<V>(-1, 11))));
  }

 private:
  // From Q8 to Q4.
  struct Line {
    V slope, start;

    UNHAZE_INLINE V operator()(V luma) const { return times(luma, slope) + start; }
  };

  // What moves a luma that share of its way to `end`.
  Line towards(float end, float share) { return {number(1 - share, 11), number(end * share, 4)}; }

  V number(float value, int bits) {
    fit &= !kFixed<V> || __builtin_fabsf(value) * float(1 << bits) < 32767;
    return in_bits<V>(value, bits);
  }

  Line toe_, shoulder_, dimmed_;
  V black_, white_, near_white_, fade_, strength_, square_, linear_, constant_;
};

}  // namespace unhaze

// The part of the formula that is not linear: luma's limits and tone curve, and colour's fade.
#pragma once

#include "samples.h"

namespace unhaze {

// Unless `Clipped`, no luma is under black.
template <typename V, bool Clipped = true>
class Limits {
 public:
  // `black` is a level, and `span` is from there to white.
  Limits(const unhaze_maps& maps, const unhaze_formula& formula, float black, float span)
      : black_(number(black - kMiddle<V>, 7)),
        span_(number(span, 7)),
        toe_(number(-formula.toe, 12)),
        white_(number(-formula.white, 12)),
        shoulder_(number(formula.shoulder, 12)),
        fade_(number(-formula.fade / span, 19)),
        strength_(number(maps.strength, 14)),
        tone_(number(maps.strength * maps.tone / span, 22)) {
    // Luma must stay between black and white.
    fit &= !kFixed<V> ||
           (std::max(formula.toe, formula.shoulder) <= 1 && maps.strength >= 0 && maps.strength <= 1);
  }

  bool fit = true;  // whether the constants are in the range of the arithmetic

  // What is added to luma, in Q6, from its sample in Q7 and the change that it would have without limits, in
  // Q4.
  UNHAZE_INLINE V change(V luma, V linear) const {
    const V y = above_black(luma), room = excess(span_, y);
    const V least = xsimd::max(times(y, toe_), times(room, white_));
    const V step = shifted<4, 7>(xsimd::min(xsimd::max(linear, least), times(room, shoulder_)));
    return times(step, strength_) + times(times(y + step, room - step), tone_);
  }

  // The share of colour's change that is kept, in Q15. It is negated, since Q15 has -1 but not 1.
  UNHAZE_INLINE V minus_fade(V luma) const {
    return shifted<11, 15>(xsimd::max(times(excess(span_, above_black(luma)), fade_), V(in_bits<V>(-1, 11))));
  }

 private:
  V number(float value, int bits) {
    fit &= !kFixed<V> || __builtin_fabsf(value) * float(1 << bits) < 32767;
    return in_bits<V>(value, bits);
  }

  // Luma past white need not be clipped, since it has no room and so no change.
  UNHAZE_INLINE V above_black(V luma) const {
    return Clipped ? xsimd::max(luma - black_, V(0)) : luma - black_;
  }

  V black_, span_, toe_, white_, shoulder_, fade_, strength_, tone_;
};

}  // namespace unhaze

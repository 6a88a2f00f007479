// Apply, for YUV of any depth and maps of any strength.
#pragma once

#include "enlarge.h"

namespace unhaze {

// Two samples that lie side by side, as one lane: a pair of luma, or NV12's U and V.
template <typename T>
struct Pair {
  using Stored = std::conditional_t<sizeof(T) == 1, uint16_t, uint32_t>;
  static constexpr int kBits = 8 * sizeof(T);
  Ints first, second;

  template <bool Whole>
  static UNHAZE_INLINE Pair from(const uint8_t* row, int x, int count) {
    const auto both = xsimd::bitwise_cast<uint32_t>(read<Stored, Whole>(row, x, count));
    return {xsimd::bitwise_cast<int32_t>(both & ((1u << kBits) - 1)),
            xsimd::bitwise_cast<int32_t>(both >> kBits)};
  }

  template <bool Whole>
  UNHAZE_INLINE void to(uint8_t* row, int x, int count) const {
    write<Stored, Whole>(row, x, count, first | second << kBits);
  }
};

// A lane is one sample of chroma and the 2x2 of luma under it. Only luma's own gain is enlarged to full size:
// the rest of the new luma varies no faster than chroma, and is enlarged from chroma's size.
class ApplyYuv {
 public:
  ApplyYuv(Arena& arena, int height, int width, const unhaze_frame& source)
      : height_(height),
        width_(width),
        columns_(source.width / 2),
        across_{{arena, width, columns_}, {arena, width, columns_}, {arena, width, columns_}},
        maps_(arena, height, columns_),
        luma_gains_(arena, height, columns_),
        upper_(arena.take(columns_ + 2 * kLanes) + kLanes),
        lower_(arena.take(columns_ + 2 * kLanes) + kLanes) {}

  template <typename T, bool Interleaved>
  void run(const unhaze_frame& source, const unhaze_frame& target, Maps maps) {
    across_[0].prepare(source.width, 0, 2);
    across_[1].prepare(source.width, 1, 2);
    across_[2].prepare(columns_);
    for (int y = 0; y < source.height / 2; ++y) {
      std::swap(upper_, lower_);
      chroma_row<T, Interleaved>(source, target, maps, y);
      if (y) luma_row<T>(source, target, maps, 2 * y - 1, upper_, lower_);
      luma_row<T>(source, target, maps, 2 * y, lower_, y ? upper_ : lower_);
    }
    luma_row<T>(source, target, maps, source.height - 1, lower_, lower_);
  }

 private:
  template <typename T>
  static constexpr float kPeak = sizeof(T) == 1 ? 255 : 1023;

  // Writes a row of U and V, and leaves in `lower_` all of the new luma but the term of its own gain.
  template <typename T, bool Interleaved>
  void chroma_row(const unhaze_frame frame, const unhaze_frame& target, Maps maps, int y) {
    const Tap tap(y, frame.height / 2, height_);
    const auto rows = maps_.move_to(tap.cell, [&](int row, float* rows, int pitch) {
      across_[2].enlarge<6>(rows, pitch, [&, first = int64_t(row) * width_](int cell) {
        const int64_t at = first + cell;
        return std::array<Floats, 6>{maps.gain(0, at),   maps.gain(1, at),   maps.gain(2, at),
                                     maps.offset(0, at), maps.offset(1, at), maps.offset(2, at)};
      });
    });
    const uint8_t *top = row_of(frame, 0, 2 * y), *bottom = row_of(frame, 0, 2 * y + 1);
    const uint8_t *old_u = row_of(frame, 1, y), *old_v = Interleaved ? nullptr : row_of(frame, 2, y);
    uint8_t *new_u = row_of(target, 1, y), *new_v = Interleaved ? nullptr : row_of(target, 2, y);

    along_row(0, columns_, [&, share = Floats(tap.share), rest = lower_]<bool Whole>(int x, int count) {
      for (const uint8_t* row : {top, bottom})
        __builtin_prefetch(row + 2 * (frame.pitches[0] + x * sizeof(T)));
      __builtin_prefetch(old_u + frame.pitches[1] + (1 + Interleaved) * x * sizeof(T));
      if (!Interleaved) __builtin_prefetch(old_v + frame.pitches[2] + x * sizeof(T));
      const auto uv = Interleaved ? Pair<T>::template from<Whole>(old_u, x, count)
                                  : Pair<T>{read<T, Whole>(old_u, x, count), read<T, Whole>(old_v, x, count)};
      const auto a = Pair<T>::template from<Whole>(top, x, count),
                 b = Pair<T>::template from<Whole>(bottom, x, count);
      const Floats mean = xsimd::to_float((a.first + a.second + b.first + b.second + 2) >> 2);
      const Floats u = xsimd::to_float(uv.first), v = xsimd::to_float(uv.second);
      Floats yuv[] = {frame.to_yuv[0][3], frame.to_yuv[1][3], frame.to_yuv[2][3]};
      for (int c = 0; c < 3; ++c) {
        const float* to_rgb = frame.to_rgb[c];
        const Floats gain = rows.at(c, x, share);
        const Floats without_luma =
            gain * (u * to_rgb[1] + (v * to_rgb[2] + to_rgb[3])) + rows.at(3 + c, x, share);
        const Floats whole = gain * (mean * to_rgb[0]) + without_luma;
        yuv[0] += without_luma * frame.to_yuv[0][c];
        yuv[1] += whole * frame.to_yuv[1][c];
        yuv[2] += whole * frame.to_yuv[2][c];
      }
      store(rest + x, yuv[0]);
      const Pair<T> result{to_levels(yuv[1], kPeak<T>), to_levels(yuv[2], kPeak<T>)};
      if (Interleaved) return result.template to<Whole>(new_u, x, count);
      write<T, Whole>(new_u, x, count, result.first);
      write<T, Whole>(new_v, x, count, result.second);
    });
    lower_[-1] = lower_[0];
    lower_[columns_] = lower_[columns_ - 1];
  }

  // `near` and `far` are what `chroma_row` left for the two rows of chroma around this one.
  template <typename T>
  void luma_row(const unhaze_frame& frame, const unhaze_frame& target, Maps maps, int y, const float* near,
                const float* far) {
    const Tap tap(y, frame.height, height_);
    const auto gains = luma_gains_.move_to(tap.cell, [&](int row, float* rows, int pitch) {
      float shares[3];
      for (int c = 0; c < 3; ++c) shares[c] = frame.to_yuv[0][c] * frame.to_rgb[c][0];
      for (int side = 0; side < 2; ++side) {
        across_[side].enlarge<1>(rows + side * pitch, pitch, [&, first = int64_t(row) * width_](int cell) {
          const auto part = [&](int c) { return shares[c] * maps.gain(c, first + cell); };
          return std::array{Floats(part(0) + part(1) + part(2))};
        });
      }
    });
    const uint8_t* from = row_of(frame, 0, y);
    uint8_t* to = row_of(target, 0, y);
    along_row(0, columns_, [=, share = Floats(tap.share)]<bool Whole>(int x, int count) {
      const auto rest = [&](int at) { return mix(load(near + at), load(far + at), 0.25f); };
      const auto result = [&, middle = rest(x)](int side, Ints old) {
        const Floats offset = mix(middle, rest(x + 2 * side - 1), 0.25f);
        return to_levels(xsimd::fma(gains.at(side, x, share), xsimd::to_float(old), offset), kPeak<T>);
      };
      const auto old = Pair<T>::template from<Whole>(from, x, count);
      Pair<T>{result(0, old.first), result(1, old.second)}.template to<Whole>(to, x, count);
    });
  }

  int height_, width_, columns_;
  Across<1> across_[3];  // to luma's even columns, its odd ones, and chroma's
  Band<6> maps_;
  Band<2> luma_gains_;
  float *upper_, *lower_;
};

}  // namespace unhaze

// Apply for 8-bit YUV, which is nearly all video, in 16-bit fixed point: twice the lanes of `ApplyYuv`.
//
// The maps become the twelve terms of an affine map of (Y, U, V). A factor has 12 bits after its point and a
// sample 7, so that their rounded product has 4, as constants and results do. All roundings together stay
// under a level.
#pragma once

#include <span>

#include "fixed_point.h"

namespace unhaze {

class ApplyYuvFixed {
 public:
  ApplyYuvFixed(Arena& arena, int height, int width, const unhaze_frame& source)
      : height_(height),
        width_(width),
        columns_(source.width / 2),
        planar_pitch_(whole_vectors(width) + 2 * kWindow),
        across_{{arena, width, columns_}, {arena, width, columns_}, {arena, width, columns_}},
        chroma_terms_(arena, height, columns_),
        luma_gains_(arena, height, columns_),
        planar_(arena.take(6 * planar_pitch_)),
        terms_(arena.take<int16_t>(12 * planar_pitch_)),
        rest_pitch_((columns_ / kShortLanes + 2) * kShortLanes),
        rest_(arena.take<uint16_t>((kRows + 1) * rest_pitch_) + kShortLanes) {}

  // False if the maps are too strong for 16 bits, as with a gain of 8. The target is then unfinished.
  template <bool Interleaved>
  bool run(const unhaze_frame& source, const unhaze_frame& target, Maps maps) {
    maps_ = maps;
    relate_terms(source);
    across_[0].prepare(source.width, 0, 2);
    across_[1].prepare(source.width, 1, 2);
    across_[2].prepare(columns_);
    for (int y = 0; y < source.height / 2 && fits_;) {
      const RowGroup<kRows> group(y, source.height / 2, height_);
      chroma_rows<Interleaved>(source, target, y, group);
      for (int i = 1; i <= group.count; ++i, ++y) {
        if (y) luma_row(source, target, 2 * y - 1, rest(i - 1), rest(i));
        luma_row(source, target, 2 * y, rest(i), rest(y ? i - 1 : i));
      }
      std::copy_n(rest(group.count) - 1, columns_ + 2, rest(0) - 1);
    }
    if (fits_) luma_row(source, target, source.height - 1, rest(0), rest(0));
    return fits_;
  }

 private:
  static constexpr float kLimit = 32000, kFactor = 1 << 12, kLevel = 1 << 4;
  static constexpr uint16_t kSign = 0x8000;
  static constexpr int kRows = 5;
  using Unsigned = xsimd::batch<uint16_t>;

  uint16_t* rest(int row) const { return rest_ + row * rest_pitch_; }

  // Term 4i + j is what input j adds to output i, of Y, U and V, and j = 3 is the constant. Each input is
  // centred on 128, except for luma in its own term.
  void relate_terms(const unhaze_frame& frame) {
    for (int i = 0; i < 3; ++i) {
      for (int c = 0; c < 3; ++c) {
        const float *to_rgb = frame.to_rgb[c], weight = frame.to_yuv[i][c];
        for (int j = 0; j < 3; ++j) per_gain_[i][j][c] = kFactor * weight * to_rgb[j];
        per_gain_[i][3][c] =
            kLevel * weight * (to_rgb[3] + 128 * ((i ? to_rgb[0] : 0) + to_rgb[1] + to_rgb[2]));
        per_offset_[i][c] = kLevel * weight;
      }
      // With half a level for rounding. The averages that enlarge luma's constant add about one step.
      constants_[i] = kLevel * (frame.to_yuv[i][3] + 0.5f) - (i ? 0.5f : 1.25f);
    }
  }

  // Fills `terms_` from a row of the maps.
  void find_terms(int row) {
    if (row == std::exchange(terms_row_, row)) return;
    const int pitch = planar_pitch_, width = width_;
    for (int c = 0; c < 3; ++c) {
      float *gains = planar_ + c * pitch, *offsets = gains + 3 * pitch;
      const Maps maps = maps_;
      for (int x = 0; x < width; ++x) {
        gains[x] = maps.gain(c, int64_t(row) * width + x);
        offsets[x] = maps.offset(c, int64_t(row) * width + x);
      }
      for (float* plane : {gains, offsets}) store(plane + width, Floats(0.f));
    }
    Mask fits(true);
    for (int x = 0; x < width; x += kLanes) {
      const auto weigh = [&](const float (&weights)[3], const float* maps) {
        return weights[0] * load(maps + x) + weights[1] * load(maps + pitch + x) +
               weights[2] * load(maps + 2 * pitch + x);
      };
      for (int i = 0; i < 3; ++i) {
        Floats largest_sum(0.f);
        for (int j = 0; j < 4; ++j) {
          Floats term = weigh(per_gain_[i][j], planar_);
          if (j == 3) term += weigh(per_offset_[i], planar_ + 3 * pitch) + constants_[i];
          if (j < 3) fits = fits && xsimd::abs(term) < kLimit;
          if (i || j) largest_sum += xsimd::abs(term) * (j == 3 ? 1 : 128 * kLevel / kFactor);
          write<int16_t, true>(reinterpret_cast<uint8_t*>(terms_ + (4 * i + j) * pitch), x, kLanes,
                               xsimd::nearbyint_as_int(term));
        }
        fits = fits && largest_sum < kLimit;
      }
    }
    fits_ &= xsimd::all(fits);
  }

  template <typename Rows>
  static UNHAZE_INLINE Span span(Rows rows, int term, int x) {
    const int64_t at = int64_t(term) * rows.pitch + x;
    return {Shorts::load_unaligned(rows.above + at), Shorts::load_unaligned(rows.below + at)};
  }

  static UNHAZE_INLINE Shorts to_level(Shorts value) {
    return xsimd::clip(value >> 4, Shorts(0), Shorts(255));
  }
  static UNHAZE_INLINE Shorts first_of(Shorts pairs) { return pairs & 255; }
  static UNHAZE_INLINE Shorts second_of(Shorts pairs) {
    return xsimd::bitwise_cast<int16_t>(xsimd::bitwise_cast<uint16_t>(pairs) >> 8);
  }

  // Writes rows of U and V, and leaves in `rest(1)` and on all of the new luma but the term of its own gain.
  template <bool Interleaved>
  void chroma_rows(const unhaze_frame& frame, const unhaze_frame& target, int y,
                   const RowGroup<kRows>& group) {
    const auto rows = chroma_terms_.move_to(group.cell, [&](int row, int16_t* rows, int pitch) {
      find_terms(row);
      across_[2].enlarge<11>(rows, pitch, terms_ + planar_pitch_, planar_pitch_);
    });
    struct Row {
      const uint8_t *top, *bottom, *old_u, *old_v;
      uint8_t *new_u, *new_v;
      uint16_t* rest;
      int16_t place;
    } all[kRows];
    for (int i = 0, v = Interleaved ? 1 : 2; i < group.count; ++i, ++y) {
      all[i] = {row_of(frame, 0, 2 * y),
                row_of(frame, 0, 2 * y + 1),
                row_of(frame, 1, y),
                row_of(frame, v, y),
                row_of(target, 1, y),
                row_of(target, v, y),
                rest(i + 1),
                Span::place_of(group.shares[i])};
    }
    const std::span<const Row> each(all, group.count);
    const int64_t next_luma = int64_t(2) * group.count * frame.pitches[0],
                  next_chroma = int64_t(group.count) * frame.pitches[1];

    along_row<kShortLanes>(0, columns_, [=]<bool Whole>(int x, int count) {
      Span spans[11];
      for (int i = 0; i < 11; ++i) spans[i] = span(rows, i, x);
#pragma nounroll
      for (const Row& row : each) {
        __builtin_prefetch(row.top + next_luma + 2 * x, 0, 2);
        __builtin_prefetch(row.bottom + next_luma + 2 * x, 0, 2);
        __builtin_prefetch(row.old_u + next_chroma + (1 + Interleaved) * x, 0, 2);
        if (!Interleaved) __builtin_prefetch(row.old_v + next_chroma + x, 0, 2);
        const Shorts a = read<uint16_t, Whole, Shorts>(row.top, x, count),
                     b = read<uint16_t, Whole, Shorts>(row.bottom, x, count);
        const Shorts uv = Interleaved ? read<uint16_t, Whole, Shorts>(row.old_u, x, count) : Shorts(0);
        const auto centred = [](Shorts level) { return (level - 128) << 7; };
        const Shorts mean = centred((first_of(a) + second_of(a) + first_of(b) + second_of(b) + 2) >> 2);
        const Shorts u =
            centred(Interleaved ? first_of(uv) : read<uint8_t, Whole, Shorts>(row.old_u, x, count));
        const Shorts v =
            centred(Interleaved ? second_of(uv) : read<uint8_t, Whole, Shorts>(row.old_v, x, count));
        const auto term = [&, place = Shorts(row.place)](int index) { return spans[index - 1].at(place); };
        const auto without_luma = [&](int i) {
          return scale(term(4 * i + 1), u) + scale(term(4 * i + 2), v) + term(4 * i + 3);
        };
        (xsimd::bitwise_cast<uint16_t>(without_luma(0)) ^ kSign).store_unaligned(row.rest + x);
        const Shorts blue = to_level(without_luma(1) + scale(term(4), mean)),
                     red = to_level(without_luma(2) + scale(term(8), mean));
        if (Interleaved) {
          write<uint16_t, Whole>(row.new_u, x, count, blue | red << 8);
        } else {
          write<uint8_t, Whole>(row.new_u, x, count, blue);
          write<uint8_t, Whole>(row.new_v, x, count, red);
        }
      }
    });
    for (const Row& row : each) {
      row.rest[-1] = row.rest[0];
      row.rest[columns_] = row.rest[columns_ - 1];
    }
  }

  // `near` and `far` are what `chroma_rows` left for the two rows of chroma around this one.
  void luma_row(const unhaze_frame& frame, const unhaze_frame& target, int y, const uint16_t* near,
                const uint16_t* far) {
    const Tap tap(y, frame.height, height_);
    const auto gains = luma_gains_.move_to(tap.cell, [&](int row, int16_t* rows, int pitch) {
      find_terms(row);
      for (int side = 0; side < 2; ++side) across_[side].enlarge<1>(rows + side * pitch, pitch, terms_, 0);
    });
    const Shorts place(Span::place_of(tap.share));
    const uint8_t* from = row_of(frame, 0, y);
    uint8_t* to = row_of(target, 0, y);
    along_row<kShortLanes>(
        0, columns_, [=, pitch = int64_t(target.pitches[0])]<bool Whole>(int x, int count) {
          __builtin_prefetch(to + pitch + 2 * x, 1);
          const auto a_quarter_towards = [](Unsigned a, Unsigned b) {
            return xsimd::avgr(a, xsimd::avgr(a, b));
          };
          const auto rest = [&](int at) {
            return a_quarter_towards(Unsigned::load_unaligned(near + at), Unsigned::load_unaligned(far + at));
          };
          const auto result = [&, middle = rest(x)](int side, Shorts old) {
            const auto offset =
                xsimd::bitwise_cast<int16_t>(a_quarter_towards(middle, rest(x + 2 * side - 1)) ^ kSign);
            return to_level(xsimd::sadd(scale(span(gains, side, x).at(place), old << 7), offset));
          };
          const Shorts old = read<uint16_t, Whole, Shorts>(from, x, count);
          write<uint16_t, Whole>(to, x, count, result(0, first_of(old)) | result(1, second_of(old)) << 8);
        });
  }

  int height_, width_, columns_, planar_pitch_, terms_row_ = -1;
  bool fits_ = true;
  Maps maps_;
  float per_gain_[3][4][3], per_offset_[3][3], constants_[3];
  FixedAcross across_[3];  // to luma's even columns, its odd ones, and chroma's
  Band<11, int16_t> chroma_terms_;
  Band<2, int16_t> luma_gains_;
  float* planar_;  // a row of each of the six maps
  int16_t* terms_;
  int rest_pitch_;
  uint16_t* rest_;  // with the sign bit flipped, since only unsigned lanes can be averaged
};

}  // namespace unhaze

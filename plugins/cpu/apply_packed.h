// Apply, for BGR and RGB.
#pragma once

#include "enlarge.h"

namespace unhaze {

class ApplyPacked {
 public:
  ApplyPacked(Arena& arena, int height, int width, const unhaze_frame& source)
      : height_(height),
        width_(width),
        across_(arena, width, source.width),
        band_(arena, height, 3 * source.width) {}

  template <typename T>
  void run(const unhaze_frame& source, const unhaze_frame& target, Maps maps) {
    constexpr float peak = std::numeric_limits<T>::max();
    const int red = source.layout == UNHAZE_RGB8 ? 0 : 2;
    const Mask is_red = lane_numbers<3>() == float(red), is_green = lane_numbers<3>() == 1.f;
    const auto pixels = [&](auto of) {
      return xsimd::select(is_red, Floats(of(0)), xsimd::select(is_green, Floats(of(1)), Floats(of(2))));
    };
    const auto enlarge = [&](int row, float* rows, int pitch) {
      across_.enlarge<2>(rows, pitch, [&, first = int64_t(row) * width_](int cell) {
        return std::array{pixels([&](int c) { return maps.gain(c, first + cell); }),
                          pixels([&](int c) { return maps.offset(c, first + cell); }) * peak};
      });
    };

    across_.prepare(source.width);
    for (int y = 0; y < source.height;) {
      const RowGroup<kRows> group(y, source.height, height_);
      const auto rows = band_.move_to(group.cell, enlarge);
      const uint8_t* from = row_of(source, 0, y);
      uint8_t* to = row_of(target, 0, y);
      const int64_t from_pitch = source.pitches[0], to_pitch = target.pitches[0];
      along_row(0, 3 * source.width, [=]<bool Whole>(int x, int samples) {
        const Floats gain = load(rows.above + x), gain_step = load(rows.below + x) - gain;
        const Floats offset = load(rows.above + rows.pitch + x),
                     offset_step = load(rows.below + rows.pitch + x) - offset;
        for (int i = 0; i < group.count; ++i) {
          __builtin_prefetch(from + i * from_pitch + x * sizeof(T) + kAhead);
          const Floats level = xsimd::to_float(read<T, Whole>(from + i * from_pitch, x, samples));
          const Floats result =
              (gain + group.shares[i] * gain_step) * level + (offset + group.shares[i] * offset_step);
          write<T, Whole>(to + i * to_pitch, x, samples, to_levels(result, peak));
        }
      });
      y += group.count;
    }
  }

 private:
  static constexpr int kRows = 8, kAhead = 384;  // bytes
  int height_, width_;
  Across<3> across_;
  Band<2> band_;
};

}  // namespace unhaze

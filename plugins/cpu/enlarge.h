// Enlarges maps bilinearly, a row at a time.
//
// A row of the maps is enlarged across once and then serves every row of pixels near it, so that a pixel
// costs one interpolation, down.
#pragma once

#include "frames.h"

namespace unhaze {

// The cell of the maps before a pixel's centre, and how far the pixel is towards the next.
struct Tap {
  int cell;
  float share;

  UNHAZE_INLINE Tap(int pixel, int pixels, int cells) {
    const int place = std::clamp((2 * pixel + 1) * cells - pixels, 0, 2 * pixels * (cells - 1));
    cell = place / (2 * pixels);
    share = float(place % (2 * pixels)) / float(2 * pixels);
  }
};

// The rows from `y` on that lie between the same two rows of the maps. They go together, so that those two
// are loaded once.
template <int Most>
struct RowGroup {
  int cell, count = 0;
  float shares[Most];

  RowGroup(int y, int rows, int cells) : cell(Tap(y, rows, cells).cell) {
    for (; count < Most && y + count < rows; ++count) {
      const Tap tap(y + count, rows, cells);
      if (tap.cell != cell) break;
      shares[count] = tap.share;
    }
  }
};

// Enlarges a row of cells to `count` pixels of interleaved `Channels`.
template <int Channels>
class Across {
 public:
  Across(Arena& arena, int cells, int count)
      : cells_(cells),
        count_(count),
        starts_(arena.take<int>(cells + 1)),
        shares_(arena.take(Channels * count)) {}

  // The pixels are every `stride`th of `pixels`.
  void prepare(int pixels, int first = 0, int stride = 1) {
    int cell = 0;
    for (int i = 0; i < count_; ++i) {
      const Tap tap(first + i * stride, pixels, cells_);
      while (cell <= tap.cell) starts_[cell++] = Channels * i;
      std::fill_n(shares_ + Channels * i, Channels, tap.share);
    }
    while (cell <= cells_) starts_[cell++] = Channels * count_;
    std::fill_n(shares_ + Channels * count_, kLanes, 0.f);
  }

  // `read(cell)` gives N vectors, each with a cell's channels repeated along its lanes. Vectors run past
  // their own stretch of the row, and the next stretch overwrites that.
  template <int N, typename Read>
  UNHAZE_INLINE void enlarge(float* rows, int pitch, Read read) const {
    const int cells = cells_, *starts = starts_;
    const float* shares = shares_;
    std::array<Floats, N> left = read(0);
    for (int cell = 0; cell < cells; ++cell) {
      const std::array<Floats, N> right = read(std::min(cell + 1, cells - 1));
      for (int x = starts[cell], end = starts[cell + 1]; x < end; x += kWholePixels<Channels>) {
        const Floats share = load(shares + x);
        for (int i = 0; i < N; ++i) store(rows + i * pitch + x, mix(left[i], right[i], share));
      }
      left = right;
    }
  }

 private:
  int cells_, count_;
  int* starts_;  // of each cell's stretch of the row
  float* shares_;
};

// N enlarged rows, above and below the pixels that are being worked on.
template <int N, typename T = float>
class Band {
 public:
  struct Rows {
    const T *above, *below;
    int pitch;

    UNHAZE_INLINE Floats at(int row, int x, Floats share) const {
      return mix(load(above + row * pitch + x), load(below + row * pitch + x), share);
    }
  };

  Band(Arena& arena, int cells, int samples)
      : cells_(cells),
        pitch_((samples / kLine + 2) * kLine),
        above_(arena.take<T>(N * pitch_)),
        below_(arena.take<T>(N * pitch_)) {}

  // `enlarge(row of the maps, rows, pitch)` is called for those that are not held yet.
  template <typename Enlarge>
  UNHAZE_INLINE Rows move_to(int cell, Enlarge enlarge) {
    if (cell != cell_) {
      std::swap(above_, below_);
      if (cell != cell_ + 1) enlarge(cell, above_, pitch_);
      enlarge(std::min(cell + 1, cells_ - 1), below_, pitch_);
      cell_ = cell;
    }
    return {above_, below_, pitch_};
  }

 private:
  static constexpr int kLine = 64 / sizeof(T);
  int cells_, pitch_, cell_ = -2;
  T *above_, *below_;
};

// Planes of `cells` values, read as the factor and the term of each channel.
struct Maps {
  const float *gains, *offsets;
  int64_t cells;
  float strength;

  UNHAZE_INLINE float gain(int c, int64_t cell) const { return 1.f + strength * gains[c * cells + cell]; }
  UNHAZE_INLINE float offset(int c, int64_t cell) const { return strength * offsets[c * cells + cell]; }
};

}  // namespace unhaze

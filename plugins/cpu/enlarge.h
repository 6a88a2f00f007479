// Enlarges maps bilinearly, a row at a time.
//
// A row of the maps is enlarged across once and then serves every row of pixels near it, so that a pixel
// costs one interpolation, down.
#pragma once

#include "samples.h"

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

// What a kernel needs at each pixel: a weighted sum of the maps, which are enlarged as one.
struct Term {
  int bits;            // after the point
  float most = 32767;  // in its last bits, which leaves room for what it is added to
  float constant = 0, gain[3] = {}, offset[3] = {}, luma_gain = 0;
};

// N terms for the rows of a plane. With two `Sides`, its even and its odd columns are in separate vectors.
template <typename V, int N, int Sides>
class Enlarged {
  using T = typename V::value_type;

  // A term in the row of cells below the pixels, and that less the row above.
  struct Span {
    V below, rise;
  };

 public:
  struct Row {
    const Span* spans;
    V share;

    // `lane` is the column over `Sides`, and starts a vector.
    UNHAZE_INLINE V at(int term, size_t lane, int side = 0) const {
      const Span& span = spans[(lane / V::size * Sides + side) * N + term];
      return span.below + times(span.rise, share);
    }
  };

  Term terms[N];

  Enlarged(Arena& arena, const unhaze_maps& maps, int width, int height)
      : maps_(maps),
        width_(width),
        height_(height),
        vectors_((width - 1) / (Sides * V::size) * Sides + Sides),
        cells_pitch_(whole_vectors(maps.width) + kWindow<V> + 1),
        cells_(arena.take<T>(N * cells_pitch_)),
        groups_(arena.take<Group>(vectors_ + Sides * (maps.width / kWindow<V> + 1))),
        spans_(arena.take<Span>(vectors_ * N)) {}

  // Whether a row of pixels lies between the same cells as the latest `row`, which then stays valid.
  bool is_near(int y) const { return y < height_ && Tap(y, height_, maps_.height).cell == cell_; }

  UNHAZE_INLINE Row row(int y) {
    const Tap tap(y, height_, maps_.height);
    if (tap.cell != cell_) {
      if (!groups_end_) prepare();
      if (tap.cell != cell_ + 1) add_row(tap.cell);
      add_row(std::min(tap.cell + 1, maps_.height - 1));
      cell_ = tap.cell;
    }
    return {spans_, V(in_bits<V>(tap.share - 1, 15))};
  }

  // Of a term so far, whatever its sign, in its last bits. It is 0 for `Floats`.
  float largest(int term) const { return xsimd::reduce_max(xsimd::max(most_[term], -least_[term])); }

  // Whether the terms so far, and the differences between them, were in the range of their arithmetic.
  bool fit() const {
    for (int i = 0; kFixed<V> && i < N; ++i) {
      if (largest(i) > terms[i].most || xsimd::reduce_max(most_[i]) - xsimd::reduce_min(least_[i]) > 32766)
        return false;
    }
    return true;
  }

 private:
  // The lanes of a vector that lie in one window of cells. Unless the cells are tiny, that is all of them.
  struct Group {
    Index<V> indices[V::size] = {};
    T shares[V::size] = {}, is_own[V::size] = {};
    int vector, cell;
  };

  void prepare() {
    std::fill_n(cells_, N * cells_pitch_, T());
    for (int i = 0; i < N; ++i) least_[i] = most_[i] = 0;
    groups_end_ = groups_;
    for (int vector = 0; vector < vectors_; ++vector) {
      for (size_t lane = 0; lane < V::size; ++lane) {
        const Tap tap((vector / Sides * V::size + lane) * Sides + vector % Sides, width_, maps_.width);
        if (!lane || tap.cell >= groups_end_[-1].cell + kWindow<V>)
          *groups_end_++ = {.vector = vector, .cell = tap.cell};
        Group& group = groups_end_[-1];
        group.indices[lane] = index_of<V>(tap.cell - group.cell);
        group.shares[lane] = in_bits<V>(tap.share, 15);
        group.is_own[lane] = 1;
      }
    }
  }

  void find_terms(int row) {
    const int64_t plane = int64_t(maps_.height) * maps_.width, first = int64_t(row) * maps_.width;
    along_row(0, maps_.width, [&]<bool Whole>(int x, int count) {
      const auto map = [&](const float* planes, int c) {
        return read<float, Whole, Floats>(reinterpret_cast<const uint8_t*>(planes + c * plane + first), x,
                                          count);
      };
      const Floats luma_gain = maps_.luma_gain ? map(maps_.luma_gain, 0) : 0;
      Floats gains[3], offsets[3];
      for (int c = 0; c < 3; ++c) {
        gains[c] = map(maps_.gain, maps_.luma_gain ? 0 : c);
        offsets[c] = map(maps_.offset, c);
      }
      for (int i = 0; i < N; ++i) {
        const Term& term = terms[i];
        Floats sum = term.luma_gain * luma_gain + term.constant;
        for (int c = 0; c < 3; ++c) sum += term.gain[c] * gains[c] + term.offset[c] * offsets[c];
        if constexpr (kFixed<V>) {
          sum *= float(1 << term.bits);
          least_[i] = xsimd::min(least_[i], sum);
          most_[i] = xsimd::max(most_[i], sum);
          write<T, true>(reinterpret_cast<uint8_t*>(cells_ + i * cells_pitch_), x, kLanes,
                         xsimd::nearbyint_as_int(sum));
        } else {
          store(cells_ + i * cells_pitch_ + x, sum);
        }
      }
    });
  }

  void add_row(int row) {
    find_terms(row);
    const int64_t pitch = cells_pitch_;
    for (const Group *group = groups_, *end = groups_end_; group != end; ++group) {
      const auto indices = xsimd::load_unaligned(group->indices);
      const V shares = V::load_unaligned(group->shares);
      const auto is_own = V::load_unaligned(group->is_own) != V(0);
      const T* window = cells_ + group->cell;
      Span* span = spans_ + group->vector * N;
      for (int i = 0; i < N; ++i, ++span, window += pitch) {
        const V left = pick(window, indices), value = left + times(pick(window + 1, indices) - left, shares);
        *span = {xsimd::select(is_own, value, span->below),
                 xsimd::select(is_own, value - span->below, span->rise)};
      }
    }
  }

  const unhaze_maps& maps_;
  int width_, height_, vectors_, cells_pitch_, cell_ = -2;
  T* cells_;  // a row of each term, at the size of the maps
  Group *groups_, *groups_end_ = nullptr;
  Span* spans_;
  Floats least_[N], most_[N];
};

}  // namespace unhaze

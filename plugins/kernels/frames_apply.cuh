// What the kernels that apply maps share. Each reads and writes every byte of a frame once.
//
// A thread walks down a strip. It interpolates the maps across only when it comes to a new row of them, so
// that most pixels cost one interpolation down.
#pragma once

#include "frames.cuh"

namespace unhaze::apply {

constexpr int kThreads = 128;

struct Planes {
  void* planes[3];
  int32_t pitches[3];
};

struct Job {
  unhaze_frame source;
  Planes target;
  unhaze_maps maps;
};

struct Jobs {
  Job at[kFramesPerLaunch];
  unhaze_formula formula;
};

// The two cells of the maps on either side of a pixel's centre.
struct Taps {
  int first, second;
  float share;
};

struct Axis {
  int cells;
  float cells_per_pixel;

  __device__ Axis(int cells, int pixels) : cells(cells), cells_per_pixel(float(cells) / float(pixels)) {}

  __device__ __forceinline__ Taps operator[](int pixel) const {
    const float place = clip((float(pixel) + 0.5f) * cells_per_pixel - 0.5f, float(cells - 1));
    const int first = int(place);
    return {first, min(first + 1, cells - 1), place - float(first)};
  }
};

// Where a cell's values lie among those that `cell_of` gives.
enum { kGains = 0, kOffsets = 3, kLumaGain = 6, kTerms };

template <int N>
struct Terms {
  float at[N];
};

__device__ __forceinline__ Terms<kTerms> cell_of(const unhaze_maps& maps, int index) {
  const int plane = maps.height * maps.width;
  Terms<kTerms> cell;
#pragma unroll
  for (int c = 0; c < 3; ++c) {
    cell.at[kGains + c] = maps.gain[(maps.luma_gain ? 0 : c) * plane + index];
    cell.at[kOffsets + c] = maps.offset[c * plane + index];
  }
  cell.at[kLumaGain] = maps.luma_gain ? maps.luma_gain[index] : 0.f;
  return cell;
}

// N terms of the maps, enlarged to width x height, down the V columns from x on.
template <int N, int V = 1>
class Strip {
 public:
  __device__ Strip(const unhaze_maps& maps, int x, int width, int height)
      : x_(x), across_(maps.width, width), down_(maps.height, height) {}

  // `terms_of` gives them for the index of a cell.
  template <typename Read>
  __device__ __forceinline__ void go_to(int y, Read terms_of) {
    const Taps rows = down_[y];
    share_ = rows.share;
    if (rows.first == top_row_) return;
    top_row_ = rows.first;
    const int top = rows.first * across_.cells, bottom = rows.second * across_.cells;
    int left = -1;
    Terms<N> corners[4];
#pragma unroll
    for (int v = 0; v < V; ++v) {
      const Taps columns = across_[x_ + v];
      if (columns.first != left) {
        left = columns.first;
#pragma unroll
        for (int c = 0; c < 4; ++c)
          corners[c] = terms_of((c & 2 ? bottom : top) + (c & 1 ? columns.second : left));
      }
#pragma unroll
      for (int i = 0; i < N; ++i) {
        top_[v].at[i] = interpolate(corners[0].at[i], corners[1].at[i], columns.share);
        rise_[v].at[i] = interpolate(corners[2].at[i], corners[3].at[i], columns.share) - top_[v].at[i];
      }
    }
  }

  __device__ __forceinline__ Terms<N> operator[](int v) const {
    Terms<N> terms;
#pragma unroll
    for (int i = 0; i < N; ++i) terms.at[i] = top_[v].at[i] + share_ * rise_[v].at[i];
    return terms;
  }

 private:
  int x_, top_row_ = -1;
  Axis across_, down_;
  float share_ = 0;
  Terms<N> top_[V]{}, rise_[V]{};
};

// Luma's change, from the one that it would have without limits. Luma is from 0 to 1, here and in `fade`.
__device__ __forceinline__ float limited(const unhaze_formula& formula, float tone, float luma,
                                         float linear) {
  const float y = __saturatef(luma), room = 1.f - y;
  const float step =
      fminf(fmaxf(linear, -fminf(formula.toe * y, formula.white * room)), formula.shoulder * room);
  return step + tone * (y + step) * (room - step);
}

// The share of colour's change that is kept.
__device__ __forceinline__ float fade(const unhaze_formula& formula, float luma) {
  return __saturatef(formula.fade * (1.f - luma));
}

__device__ __forceinline__ float dot(const float* a, const float* b) {
  return a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
}

template <typename T>
__device__ __forceinline__ T to_level(float value) {
  return T(clip(value, kPeak<T>) + kRounding<T>);
}

// Each takes the first `count` jobs, which are all of its kind.
unhaze_status launch_yuv(const Jobs& jobs, int count, unhaze_stream stream);
unhaze_status launch_plain_yuv(const Jobs& jobs, int count, unhaze_stream stream);

// It covers the largest frame with blocks of columns x rows pixels.
inline dim3 grid_over(const Jobs& jobs, int count, int columns, int rows) {
  dim3 grid(0, 0, count);
  for (int i = 0; i < count; ++i) {
    grid.x = std::max<unsigned>(grid.x, ceil_div(jobs.at[i].source.width, columns));
    grid.y = std::max<unsigned>(grid.y, ceil_div(jobs.at[i].source.height, rows));
  }
  return grid;
}

}  // namespace unhaze::apply

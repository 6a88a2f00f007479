// Applies maps to full-size frames, reading and writing each byte once.
//
// A thread walks down a strip two pixels wide. It interpolates the maps across only when it comes to a new
// row of them, so that most pixels cost one interpolation down.
#include "frames.cuh"

namespace unhaze {
namespace {

// A tile, in chroma samples. Plain maps enlarge luma's offset from chroma's size, so it has a border of one.
constexpr int kThreads = 128, kColumns = kThreads - 2, kRows = 16;

using Pair = Vector<uint8_t, 2>;

// In shared memory, with a column for each thread. Rows at chroma's size start at the border.
struct Tile {
  float offsets[kRows + 2][kThreads];  // all of luma's change but the term of its own gain
  Pair chroma[kRows + 2][kThreads];
  Pair luma[2 * kRows][kThreads];
};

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

// N terms of the maps, enlarged to width x height, down the column x.
template <int N>
class Column {
 public:
  __device__ Column(const unhaze_maps& maps, int x, int width, int height)
      : pitch_(maps.width), across_(Axis(maps.width, width)[x]), down_(maps.height, height) {}

  // `terms_of` gives them for the index of a cell.
  template <typename Read>
  __device__ __forceinline__ Terms<N> at(int y, Read terms_of) {
    const Taps taps = down_[y];
    const auto read = [&](int row) {
      return between(terms_of(row * pitch_ + across_.first), terms_of(row * pitch_ + across_.second),
                     across_.share);
    };
    if (taps.first != top_row_) {
      top_ = taps.first == bottom_row_ ? bottom_ : read(taps.first);
      bottom_ = read(taps.second);
      top_row_ = taps.first;
      bottom_row_ = taps.second;
    }
    return between(top_, bottom_, taps.share);
  }

 private:
  static __device__ __forceinline__ Terms<N> between(Terms<N> a, const Terms<N>& b, float share) {
#pragma unroll
    for (int i = 0; i < N; ++i) a.at[i] = interpolate(a.at[i], b.at[i], share);
    return a;
  }

  int pitch_;
  Taps across_;
  Axis down_;
  int top_row_ = -1, bottom_row_ = -1;
  Terms<N> top_{}, bottom_{};
};

// Luma's change, from the one that it would have without limits. Luma is from 0 to 1, here and in `fade`.
__device__ __forceinline__ float limited(const unhaze_formula& formula, float tone, float luma,
                                         float linear) {
  const float y = clip(luma, 1.f), room = 1.f - y;
  const float step =
      fminf(fmaxf(linear, -fminf(formula.toe * y, formula.white * room)), formula.shoulder * room);
  return step + tone * (y + step) * (room - step);
}

// The share of colour's change that is kept.
__device__ __forceinline__ float fade(const unhaze_formula& formula, float luma) {
  return clip(formula.fade * (1.f - luma), 1.f);
}

__device__ __forceinline__ float dot(const float* a, const float* b) {
  return a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
}

__device__ __forceinline__ float luma_of(const unhaze_frame& frame, float level) {
  return (level - frame.to_yuv[0][3]) * frame.to_rgb[0][0];
}

template <typename T>
__device__ __forceinline__ T to_level(float value) {
  return T(clip(value, kPeak<T>) + 0.5f);
}

__device__ __forceinline__ Pair& pair_at(const Channel<uint8_t>& luma, int x, int y) {
  return reinterpret_cast<Pair&>(luma(2 * x, y));
}

// With no branch between them, all of a thread's loads are in flight at once.
__device__ void read_column(const unhaze_frame& frame, int x, int top, Tile& tile) {
  const auto y = yuv_channel(frame, frame.layout, 0);
  const auto u = yuv_channel(frame, frame.layout, 1), v = yuv_channel(frame, frame.layout, 2);
#pragma unroll
  for (int row = 0; row < kRows + 2; ++row) {
    const int at = min(max(top + row - 1, 0), frame.height / 2 - 1);
    tile.chroma[row][threadIdx.x] = Pair{{u(x, at), v(x, at)}};
  }
#pragma unroll
  for (int row = 0; row < 2 * kRows; ++row) {
    tile.luma[row][threadIdx.x] = pair_at(y, x, min(2 * top + row, frame.height - 1));
  }
}

__device__ void apply_chroma(const Jobs& jobs, const Job& job, int x, int top, bool owned, Tile& tile) {
  const unhaze_frame& frame = job.source;
  const int height = frame.height / 2, own = threadIdx.x;
  const auto new_u = yuv_channel(job.target, frame.layout, 1),
             new_v = yuv_channel(job.target, frame.layout, 2);
  Column<kTerms> column(job.maps, x, frame.width / 2, height);

  for (int row = -1; row <= kRows && top + row <= height; ++row) {
    const int y = min(max(top + row, 0), height - 1);
    const Pair uv = tile.chroma[row + 1][own];
    const auto maps = column.at(y, [&](int index) { return cell_of(job.maps, index); });
    float change[3];
#pragma unroll
    for (int c = 0; c < 3; ++c) {
      change[c] = maps.at[kGains + c] * affine(frame.to_rgb[c], 0.f, uv[0], uv[1]) + maps.at[kOffsets + c];
    }
    tile.offsets[row + 1][own] = dot(frame.to_yuv[0], change);
    if (!owned || y != top + row || row < 0 || row == kRows) continue;

    const Pair upper = tile.luma[2 * row][own], lower = tile.luma[2 * row + 1][own];
    const float mean = 0.25f * float(upper[0] + upper[1] + lower[0] + lower[1]);
#pragma unroll
    for (int c = 0; c < 3; ++c) change[c] += maps.at[kGains + c] * frame.to_rgb[c][0] * mean;
    const float share =
        job.maps.strength * (job.maps.luma_gain ? fade(jobs.formula, luma_of(frame, mean)) : 1.f);
    new_u(x, y) = to_level<uint8_t>(float(uv[0]) + share * dot(frame.to_yuv[1], change));
    new_v(x, y) = to_level<uint8_t>(float(uv[1]) + share * dot(frame.to_yuv[2], change));
  }
}

__device__ void apply_luma(const Jobs& jobs, const Job& job, int x, int top, const Tile& tile) {
  const unhaze_frame& frame = job.source;
  const auto new_y = yuv_channel(job.target, frame.layout, 0);
  Column<2> columns[] = {{job.maps, 2 * x, frame.width, frame.height},
                         {job.maps, 2 * x + 1, frame.width, frame.height}};
  const float per_level = frame.to_rgb[0][0], span = 1.f / per_level;
  const auto gain_and_offset = [&](int index) {
    const auto cell = cell_of(job.maps, index);
    return Terms<2>{{per_level * dot(frame.to_yuv[0], cell.at + kGains) + cell.at[kLumaGain],
                     per_level * dot(frame.to_yuv[0], cell.at + kOffsets)}};
  };

  for (int row = 0; row < 2 * kRows && 2 * top + row < frame.height; ++row) {
    const float* near = &tile.offsets[row / 2 + 1][threadIdx.x];
    const float* far = &tile.offsets[row / 2 + row % 2 * 2][threadIdx.x];
    const auto down = [&](int at) { return interpolate(near[at], far[at], 0.25f); };
    Pair pair = tile.luma[row][threadIdx.x];
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const Terms<2> terms = columns[side].at(2 * top + row, gain_and_offset);
      const float level = pair[side], luma = luma_of(frame, level), gain = terms.at[0];
      const float change = job.maps.luma_gain
                               ? span * limited(jobs.formula, job.maps.tone, luma, gain * luma + terms.at[1])
                               : gain * level + interpolate(down(0), down(2 * side - 1), 0.25f);
      pair[side] = to_level<uint8_t>(level + job.maps.strength * change);
    }
    pair_at(new_y, x, 2 * top + row) = pair;
  }
}

__global__ __launch_bounds__(kThreads) void apply_yuv(const __grid_constant__ Jobs jobs) {
  const Job& job = jobs.at[blockIdx.z];
  const int left = blockIdx.x * kColumns, top = blockIdx.y * kRows, width = job.source.width / 2;
  if (!is_yuv(job.source.layout) || left >= width || top >= job.source.height / 2) return;
  const int wanted = left + int(threadIdx.x) - 1, x = min(max(wanted, 0), width - 1);
  const bool owned = wanted >= left && wanted < min(left + kColumns, width);
  Tile& tile = *shared_memory<Tile>();
  if (wanted <= width) {
    read_column(job.source, x, top, tile);
    apply_chroma(jobs, job, x, top, owned, tile);
  }
  __syncthreads();
  if (owned) apply_luma(jobs, job, x, top, tile);
}

template <typename T>
__device__ void apply_bgr_column(const Jobs& jobs, const Job& job, int x, int top) {
  const unhaze_formula& formula = jobs.formula;
  Column<kTerms> column(job.maps, x, job.source.width, job.source.height);
  for (int y = top; y < min(top + kRows, job.source.height); ++y) {
    const auto maps = column.at(y, [&](int index) { return cell_of(job.maps, index); });
    float rgb[3], change[3];
#pragma unroll
    for (int c = 0; c < 3; ++c) {
      rgb[c] = float(rgb_channel<T>(job.source, c)(x, y)) * (1.f / kPeak<T>);
      change[c] = maps.at[kGains + c] * rgb[c] + maps.at[kOffsets + c];
    }
    if (job.maps.luma_gain) {
      const float luma = dot(formula.luma, rgb), linear = dot(formula.luma, change);
      const float step = limited(formula, job.maps.tone, luma, linear + maps.at[kLumaGain] * luma);
#pragma unroll
      for (int c = 0; c < 3; ++c) change[c] = step + (change[c] - linear) * fade(formula, luma);
    }
#pragma unroll
    for (int c = 0; c < 3; ++c) {
      rgb_channel<T>(job.target, c)(x, y) = to_level<T>(kPeak<T> * (rgb[c] + job.maps.strength * change[c]));
    }
  }
}

__global__ __launch_bounds__(kThreads) void apply_bgr(const __grid_constant__ Jobs jobs) {
  const Job& job = jobs.at[blockIdx.z];
  const int x = int(global_thread()), top = blockIdx.y * kRows;
  if (x >= job.source.width) return;
  if (job.source.layout == UNHAZE_BGR8) apply_bgr_column<uint8_t>(jobs, job, x, top);
  if (job.source.layout == UNHAZE_BGR16) apply_bgr_column<uint16_t>(jobs, job, x, top);
}

// Each kernel's grid covers the largest frame of its kind, and skips the frames of the other.
unhaze_status launch_jobs(const Jobs& jobs, int count, unhaze_stream stream) {
  dim3 yuv(0, 0, count), bgr(0, 0, count);
  for (int i = 0; i < count; ++i) {
    const unhaze_frame& frame = jobs.at[i].source;
    const bool planar = is_yuv(frame.layout);
    dim3& grid = planar ? yuv : bgr;
    grid.x = std::max<unsigned>(grid.x, ceil_div(frame.width, planar ? 2 * kColumns : kThreads));
    grid.y = std::max<unsigned>(grid.y, ceil_div(frame.height, planar ? 2 * kRows : kRows));
  }
  if (yuv.x) UNHAZE_TRY(launch(apply_yuv, yuv, kThreads, sizeof(Tile), stream, jobs));
  return bgr.x ? launch(apply_bgr, bgr, kThreads, 0, stream, jobs) : UNHAZE_OK;
}

unhaze_status check_job(const unhaze_maps& maps, const unhaze_frame& source, const unhaze_frame& target) {
  UNHAZE_TRY(check_pictures(1, maps.height, maps.width));
  UNHAZE_TRY(check_pointers({maps.gain, maps.offset}, sizeof(float)));
  UNHAZE_TRY(check_frame(source));
  UNHAZE_TRY(check_frame(target));
  if (source.layout != target.layout || source.width != target.width || source.height != target.height) {
    return fail(UNHAZE_BAD_ARGUMENT, "a target's size or layout is not its source's");
  }
  if (source.planes[0] == target.planes[0]) return fail(UNHAZE_BAD_ARGUMENT, "a target is its own source");
  return UNHAZE_OK;
}

}  // namespace
}  // namespace unhaze

using namespace unhaze;

unhaze_status unhaze_apply_maps(int64_t count, const unhaze_maps* maps, const unhaze_frame* sources,
                                const unhaze_frame* targets, const unhaze_formula* formula,
                                unhaze_stream stream) {
  UNHAZE_TRY(check_sizes({count}));
  UNHAZE_TRY(check_pointers({maps, sources, targets, formula}));
  for (int64_t i = 0; i < count; ++i) UNHAZE_TRY(check_job(maps[i], sources[i], targets[i]));
  for (int64_t done = 0; done < count; done += kFramesPerLaunch) {
    const int batch = int(std::min<int64_t>(kFramesPerLaunch, count - done));
    Jobs jobs{{}, *formula};
    for (int i = 0; i < batch; ++i) {
      jobs.at[i].source = sources[done + i];
      jobs.at[i].maps = maps[done + i];
      std::copy_n(targets[done + i].planes, 3, jobs.at[i].target.planes);
      std::copy_n(targets[done + i].pitches, 3, jobs.at[i].target.pitches);
    }
    UNHAZE_TRY(launch_jobs(jobs, batch, stream));
  }
  return UNHAZE_OK;
}

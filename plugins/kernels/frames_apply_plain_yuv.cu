// Plain maps on YUV. With a gain for each colour, chroma changes luma, and that is enlarged from chroma's
// size.
#include "frames_apply.cuh"

namespace unhaze::apply {
namespace {

// A tile, in chroma samples. It has a border of one.
constexpr int kColumns = kThreads - 2, kRows = 16;

using Pair = Vector<uint8_t, 2>;

// In shared memory, with a column for each thread. Rows at chroma's size start at the border.
struct Tile {
  float offsets[kRows + 2][kThreads];  // all of luma's change but the term of its own gain
  Pair chroma[kRows + 2][kThreads];
  Pair luma[2 * kRows][kThreads];
};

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
    const int at = min(2 * top + row, frame.height - 1);
    tile.luma[row][threadIdx.x] = Pair{{y(2 * x, at), y(2 * x + 1, at)}};
  }
}

__device__ void apply_chroma(const Job& job, int x, int top, bool owned, Tile& tile) {
  const unhaze_frame& frame = job.source;
  const int height = frame.height / 2, own = threadIdx.x;
  const auto new_u = yuv_channel(job.target, frame.layout, 1),
             new_v = yuv_channel(job.target, frame.layout, 2);
  Strip<kTerms> strip(job.maps, x, frame.width / 2, height);

  for (int row = -1; row <= kRows && top + row <= height; ++row) {
    const int y = min(max(top + row, 0), height - 1);
    const Pair uv = tile.chroma[row + 1][own];
    strip.go_to(y, [&](int index) { return cell_of(job.maps, index); });
    const auto maps = strip[0];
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
    new_u(x, y) = to_level<uint8_t>(float(uv[0]) + job.maps.strength * dot(frame.to_yuv[1], change));
    new_v(x, y) = to_level<uint8_t>(float(uv[1]) + job.maps.strength * dot(frame.to_yuv[2], change));
  }
}

__device__ void apply_luma(const Job& job, int x, int top, const Tile& tile) {
  const unhaze_frame& frame = job.source;
  const auto new_y = yuv_channel(job.target, frame.layout, 0);
  Strip<1, 2> strip(job.maps, 2 * x, frame.width, frame.height);
  const auto gain = [&](int index) {
    return Terms<1>{{frame.to_rgb[0][0] * dot(frame.to_yuv[0], cell_of(job.maps, index).at + kGains)}};
  };

  for (int row = 0; row < 2 * kRows && 2 * top + row < frame.height; ++row) {
    const float* near = &tile.offsets[row / 2 + 1][threadIdx.x];
    const float* far = &tile.offsets[row / 2 + row % 2 * 2][threadIdx.x];
    const auto down = [&](int at) { return interpolate(near[at], far[at], 0.25f); };
    strip.go_to(2 * top + row, gain);
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const float level = tile.luma[row][threadIdx.x][side];
      const float change = strip[side].at[0] * level + interpolate(down(0), down(2 * side - 1), 0.25f);
      new_y(2 * x + side, 2 * top + row) = to_level<uint8_t>(level + job.maps.strength * change);
    }
  }
}

__global__ __launch_bounds__(kThreads) void apply_plain_yuv(const __grid_constant__ Jobs jobs) {
  const Job& job = jobs.at[blockIdx.z];
  const int left = blockIdx.x * kColumns, top = blockIdx.y * kRows, width = job.source.width / 2;
  if (left >= width || top >= job.source.height / 2) return;
  const int wanted = left + int(threadIdx.x) - 1, x = min(max(wanted, 0), width - 1);
  const bool owned = wanted >= left && wanted < min(left + kColumns, width);
  Tile& tile = *shared_memory<Tile>();
  if (wanted <= width) {
    read_column(job.source, x, top, tile);
    apply_chroma(job, x, top, owned, tile);
  }
  __syncthreads();
  if (owned) apply_luma(job, x, top, tile);
}

}  // namespace

unhaze_status launch_plain_yuv(const Jobs& jobs, int count, unhaze_stream stream) {
  return launch(apply_plain_yuv, grid_over(jobs, count, 2 * kColumns, 2 * kRows), kThreads, sizeof(Tile),
                stream, jobs);
}

}  // namespace unhaze::apply

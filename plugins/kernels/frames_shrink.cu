// Exact area averages of frames, for the network.
#include "frames.cuh"

namespace unhaze {
namespace {

constexpr int kThreads = 128;

struct Frames {
  unhaze_frame at[kFramesPerLaunch];
};

// The part of an axis of `length` pixels under one of `cells` cells, in units of 1 / cells of a pixel.
struct Span {
  int start, end, cells;

  __device__ Span(int cell, int cells, int length)
      : start(cell * length), end(start + length), cells(cells) {}
  __device__ int first() const { return start / cells; }
  __device__ int last() const { return (end - 1) / cells; }
  __device__ float overlap(int pixel) const {
    return float(min(end, (pixel + 1) * cells) - max(start, pixel * cells));
  }
};

// One of columns x rows cells. `lanes` neighbouring threads, a power of two, share its columns of pixels.
struct Cell {
  int x, y, columns, rows, lanes;

  template <typename T>
  __device__ float mean(const Channel<T>& channel, int width, int height) const {
    const Span across(x, columns, width), down(y, rows, height);
    const int right = across.last(), top = down.first(), bottom = down.last();
    float total = 0.f;
    for (int column = across.first() + threadIdx.x % lanes; column <= right; column += lanes) {
      float sum = 0.f;
#pragma unroll 8
      for (int row = top; row <= bottom; ++row) sum += down.overlap(row) * float(channel(column, row));
      total += across.overlap(column) * sum;
    }
    for (int step = lanes / 2; step; step /= 2) total += __shfl_xor_sync(kFullWarp, total, step);
    return total / (float(width) * float(height));
  }
};

__global__ void shrink_frames(const __grid_constant__ Frames frames, int height, int width, int lanes,
                              float* pictures) {
  // Threads past the end repeat the last cell, since a shuffle needs its whole warp.
  const int pixels = height * width, wanted = int(global_thread() / lanes), pixel = min(wanted, pixels - 1);
  const unhaze_frame& frame = frames.at[blockIdx.y];
  const Cell cell{pixel % width, pixel / width, width, height, lanes};

  float rgb[3];
  if (is_yuv(frame.layout)) {
    const float y = cell.mean(yuv_channel(frame, frame.layout, 0), frame.width, frame.height);
    const float u = cell.mean(yuv_channel(frame, frame.layout, 1), frame.width / 2, frame.height / 2);
    const float v = cell.mean(yuv_channel(frame, frame.layout, 2), frame.width / 2, frame.height / 2);
#pragma unroll
    for (int c = 0; c < 3; ++c) rgb[c] = clip(affine(frame.to_rgb[c], y, u, v), 1.f);
  } else {
    with_samples(frame.layout, [&](auto zero) {
      using T = decltype(zero);
#pragma unroll
      for (int c = 0; c < 3; ++c) {
        rgb[c] = cell.mean(rgb_channel<T>(frame, frame.layout, c), frame.width, frame.height) / kPeak<T>;
      }
    });
  }
  if (wanted != pixel || threadIdx.x % lanes) return;
#pragma unroll
  for (int c = 0; c < 3; ++c) pictures[(int64_t(blockIdx.y) * 3 + c) * pixels + pixel] = rgb[c];
}

// About one for each column of chroma in a cell of the widest frame.
int lanes_for(const Frames& frames, int columns) {
  int lanes = 1;
  for (const unhaze_frame& frame : frames.at) {
    while (lanes < kWarp && 3 * lanes * columns <= frame.width) lanes *= 2;
  }
  return lanes;
}

}  // namespace
}  // namespace unhaze

using namespace unhaze;

unhaze_status unhaze_shrink_frames(int64_t count, int64_t height, int64_t width, const unhaze_frame* frames,
                                   float* pictures, unhaze_stream stream) {
  UNHAZE_TRY(check_pictures(count, height, width));
  UNHAZE_TRY(check_pointers({frames, pictures}, sizeof(float)));
  for (int64_t i = 0; i < count; ++i) UNHAZE_TRY(check_frame(frames[i]));
  for (int64_t done = 0; done < count; done += kFramesPerLaunch) {
    const int batch = int(std::min<int64_t>(kFramesPerLaunch, count - done));
    Frames part{};
    std::copy_n(frames + done, batch, part.at);
    const int lanes = lanes_for(part, int(width));
    const dim3 grid(ceil_div(int(height * width) * lanes, kThreads), batch);
    UNHAZE_TRY(launch(shrink_frames, grid, kThreads, 0, stream, part, int(height), int(width), lanes,
                      pictures + done * 3 * height * width));
  }
  return UNHAZE_OK;
}

// Fits maps. They are at the network's size, so they stay in the L2 cache throughout.
#include "frames.cuh"

namespace unhaze {
namespace {

constexpr int kThreads = 128;
constexpr int kMaxRadius = 64;
constexpr int kMapChannels = 6;

// The pixels around one pixel of a batch, with the borders repeated.
struct Window {
  int height, width, radius;

  __device__ float area() const { return float((2 * radius + 1) * (2 * radius + 1)); }

  // Calls `visit` with each one's index in its picture.
  template <typename Visit>
  __device__ void for_each(int centre, Visit visit) const {
    const int x = centre % width, y = centre / width;
    for (int dy = -radius; dy <= radius; ++dy) {
      const int row = min(max(y + dy, 0), height - 1) * width;
      for (int dx = -radius; dx <= radius; ++dx) visit(row + min(max(x + dx, 0), width - 1));
    }
  }
};

// An overflow must not pass for black or white.
__device__ __forceinline__ float clip_output(float value) {
  return fabsf(value) < INFINITY ? clip(value, 1.f) : NAN;
}

// A thread fits a line to one window of one channel.
__global__ void fit_windows(int64_t count, Window window, float eps, const float* hazy, const float* output,
                            float* lines) {
  const int pixels = window.height * window.width;
  const int64_t plane = global_thread() / pixels;
  if (plane >= 3 * count) return;
  const int pixel = int(global_thread() % pixels);
  const float *before = hazy + plane * pixels, *after = output + plane * pixels;

  // Sums are taken about the centre, since fog's variance is tiny beside its mean.
  const float x0 = before[pixel], y0 = clip_output(after[pixel]);
  float x = 0.f, y = 0.f, xx = 0.f, xy = 0.f;
  window.for_each(pixel, [&](int at) {
    const float dx = before[at] - x0, dy = clip_output(after[at]) - y0;
    x += dx;
    y += dy;
    xx += dx * dx;
    xy += dx * dy;
  });
  const float share = 1.f / window.area();
  x *= share;
  y *= share;
  const float gain = (xy * share - x * y + eps) / (xx * share - x * x + eps);
  float* line = lines + (plane / 3 * pixels + pixel) * kMapChannels + plane % 3;
  line[0] = gain;
  line[3] = y0 + y - gain * (x0 + x);
}

__global__ void average_windows(int64_t count, Window window, const float* lines, float* maps) {
  const int pixels = window.height * window.width;
  const int64_t index = global_thread(), picture = index / kMapChannels / pixels;
  if (picture >= count) return;
  const float* channel = lines + picture * pixels * kMapChannels + index % kMapChannels;
  float sum = 0.f;
  window.for_each(int(index / kMapChannels % pixels), [&](int at) { sum += channel[at * kMapChannels]; });
  maps[index] = sum / window.area();
}

dim3 grid_for(int64_t threads) { return blocks(ceil_div<int64_t>(threads, kThreads)); }

}  // namespace
}  // namespace unhaze

using namespace unhaze;

size_t unhaze_fit_maps_workspace(int64_t count, int64_t height, int64_t width) {
  return check_pictures(count, height, width) ? 0 : count * height * width * kMapChannels * sizeof(float);
}

unhaze_status unhaze_fit_maps(int64_t count, int64_t height, int64_t width, int32_t radius, float eps,
                              const float* hazy, const float* output, float* maps, void* workspace,
                              unhaze_stream stream) {
  UNHAZE_TRY(check_pictures(count, height, width));
  UNHAZE_TRY(check_pointers({hazy, output, maps, workspace}, sizeof(float)));
  if (radius < 1 || radius > kMaxRadius || !(eps > 0)) {
    return fail(UNHAZE_BAD_ARGUMENT, "the radius is not from 1 to 64, or eps is not above 0");
  }
  const Window window{int(height), int(width), radius};
  const int64_t pixels = count * height * width;
  float* lines = static_cast<float*>(workspace);
  UNHAZE_TRY(launch(fit_windows, grid_for(3 * pixels), kThreads, 0, stream, count, window, eps, hazy, output,
                    lines));
  return launch(average_windows, grid_for(kMapChannels * pixels), kThreads, 0, stream, count, window, lines,
                maps);
}

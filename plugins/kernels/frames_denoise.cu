// Noise reduction over time. The corrected frame is still in the L2 cache when these run.
#include "frames.cuh"
#include "unhaze_denoise.h"

namespace unhaze {
namespace {

constexpr int kThreads = 128;

template <typename T>
__device__ __forceinline__ T& sample(const void* plane, int pitch, int x, int y) {
  return ((T*)(static_cast<const uint8_t*>(plane) + int64_t(y) * pitch))[x];
}

// A thread sums one block.
template <typename T>
__global__ void compare_blocks(unhaze_planes p, float* shift, float* spread) {
  const int columns = p.width / p.block_width, block = int(global_thread());
  if (block >= columns * (p.height / p.block_height)) return;
  const int left = block % columns * p.block_width, top = block / columns * p.block_height;
  int changes = 0, sizes = 0;
  for (int y = top; y < top + p.block_height; ++y) {
    for (int x = left; x < left + p.block_width; ++x) {
      const int change = sample<T>(p.now, p.pitch, x, y) - sample<T>(p.before, p.before_pitch, x, y);
      changes += change;
      sizes += max(change, -change);
    }
  }
  shift[block] = float(changes);
  spread[block] = float(sizes);
}

// A thread takes one sample.
template <typename T>
__global__ void hold_still(unhaze_planes p, const float* weight, const float* limit) {
  const int x = int(global_thread() % p.width), y = int(global_thread() / p.width);
  if (y >= p.height) return;
  const int columns = p.width / p.block_width, rows = p.height / p.block_height;
  const int block = min(y / p.block_height, rows - 1) * columns + min(x / p.block_width, columns - 1);
  T& now = sample<T>(p.now, p.pitch, x, y);
  const float change = float(now - sample<T>(p.before, p.before_pitch, x, y));
  const float reach = fmaxf(2 * limit[block] - fabsf(change), 0.f);
  now = T(float(now) - fmaxf(fminf(change, reach), -reach) * weight[block] + 0.5f);
}

unhaze_status check(const unhaze_planes* p, const float* first, const float* second) {
  if (!unhaze_planes_are_sound(p) || p->sample_bytes > 2 || (p->pitch | p->before_pitch) % p->sample_bytes) {
    return fail(UNHAZE_BAD_ARGUMENT, "the planes hold no whole block of 8 or 16 bits");
  }
  UNHAZE_TRY(check_pointers({p->now, p->before}, p->sample_bytes));
  return check_pointers({first, second}, sizeof(float));
}

}  // namespace
}  // namespace unhaze

using namespace unhaze;

unhaze_status unhaze_compare_blocks(const unhaze_planes* p, float* shift, float* spread,
                                    unhaze_stream stream) {
  UNHAZE_TRY(check(p, shift, spread));
  const dim3 grid = blocks(ceil_div(p->width / p->block_width * (p->height / p->block_height), kThreads));
  return launch(p->sample_bytes == 1 ? compare_blocks<uint8_t> : compare_blocks<uint16_t>, grid, kThreads, 0,
                stream, *p, shift, spread);
}

unhaze_status unhaze_hold_still(const unhaze_planes* p, const float* weight, const float* limit,
                                unhaze_stream stream) {
  UNHAZE_TRY(check(p, weight, limit));
  const dim3 grid = blocks(ceil_div<int64_t>(int64_t(p->width) * p->height, kThreads));
  return launch(p->sample_bytes == 1 ? hold_still<uint8_t> : hold_still<uint16_t>, grid, kThreads, 0, stream,
                *p, weight, limit);
}

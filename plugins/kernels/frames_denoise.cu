// Noise reduction over time. The corrected frame is still in the L2 cache when these run.
#include <array>

#include "frames.cuh"
#include "unhaze_denoise.h"

namespace unhaze {
namespace {

constexpr int kThreads = 128;
constexpr int kRows = 16;  // the most that a block has

template <typename T>
__device__ __forceinline__ T& sample(const void* plane, int pitch, int x, int y) {
  return ((T*)(static_cast<const uint8_t*>(plane) + int64_t(y) * pitch))[x];
}

// kRows neighbouring threads sum one block, a row each.
template <typename T>
__global__ void compare_blocks(unhaze_planes p, float* shift, float* spread) {
  const int columns = p.width / p.block_width, count = columns * (p.height / p.block_height);
  const int wanted = int(global_thread() / kRows), block = min(wanted, count - 1), row = threadIdx.x % kRows;
  const int left = block % columns * p.block_width, y = block / columns * p.block_height + row;
  float changes = 0, sizes = 0;
  for (int x = left; x < left + p.block_width && row < p.block_height; ++x) {
    const float change = float(sample<T>(p.now, p.pitch, x, y) - sample<T>(p.before, p.before_pitch, x, y));
    changes += change;
    sizes += fabsf(change);
  }
  for (int step = kRows / 2; step; step /= 2) {
    changes += __shfl_xor_sync(kFullWarp, changes, step);
    sizes += __shfl_xor_sync(kFullWarp, sizes, step);
  }
  if (wanted != block || row) return;
  shift[block] = changes;
  spread[block] = sizes;
}

// A thread takes one sample.
template <typename T>
__global__ void hold_still(unhaze_planes p, const float* weight, const float* limit) {
  const int x = int(global_thread()), y = blockIdx.y;
  if (x >= p.width) return;
  const int columns = p.width / p.block_width, rows = p.height / p.block_height;
  const int block = min(y / p.block_height, rows - 1) * columns + min(x / p.block_width, columns - 1);
  T& now = sample<T>(p.now, p.pitch, x, y);
  const float change = float(now - sample<T>(p.before, p.before_pitch, x, y));
  const float reach = fmaxf(2 * limit[block] - fabsf(change), 0.f);
  now = T(float(now) - fmaxf(fminf(change, reach), -reach) * weight[block] + kRounding<T>);
}

unhaze_status check(const unhaze_planes* p, const float* first, const float* second) {
  if (!unhaze_planes_are_sound(p) || (p->pitch | p->before_pitch) % p->sample_bytes) {
    return fail(UNHAZE_BAD_ARGUMENT, "the planes hold no whole block of whole samples");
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
  const int64_t count = int64_t(p->width / p->block_width) * (p->height / p->block_height);
  const std::array kernels{compare_blocks<uint8_t>, compare_blocks<uint16_t>, compare_blocks<float>};
  return launch(kernels[p->sample_bytes / 2], blocks(ceil_div<int64_t>(count * kRows, kThreads)), kThreads, 0,
                stream, *p, shift, spread);
}

unhaze_status unhaze_hold_still(const unhaze_planes* p, const float* weight, const float* limit,
                                unhaze_stream stream) {
  UNHAZE_TRY(check(p, weight, limit));
  const std::array kernels{hold_still<uint8_t>, hold_still<uint16_t>, hold_still<float>};
  return launch(kernels[p->sample_bytes / 2], dim3(ceil_div(p->width, kThreads), p->height), kThreads, 0,
                stream, *p, weight, limit);
}

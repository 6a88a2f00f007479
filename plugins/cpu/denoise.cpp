// Noise reduction over time. The loops are plain, and in the narrowest type, for the compiler to vectorise.
#include "frames.h"
#include "unhaze_denoise.h"

namespace unhaze {
namespace {

// Holds a sample's change, its sum over a block's rows, and its product with a weight.
template <typename T>
using Wide = std::conditional_t<sizeof(T) == 1, int16_t, std::conditional_t<sizeof(T) == 2, int32_t, float>>;

constexpr int kWeightBits = 7;

// Two rows of the widest type, each with a value for every sample of a plane's row.
struct Rows {
  float *first, *second;

  Rows(Arena& arena, const unhaze_planes& planes)
      : first(arena.take(planes.width)), second(arena.take(planes.width)) {}
};

template <typename T>
T* row_at(const void* plane, int pitch, int y) {
  return (T*)(static_cast<const uint8_t*>(plane) + int64_t(y) * pitch);
}

template <typename T, typename W = Wide<T>>
void compare(const unhaze_planes p, Rows rows, float* shift, float* spread) {
  W* __restrict changes = reinterpret_cast<W*>(rows.first), * __restrict sizes =
                                                                reinterpret_cast<W*>(rows.second);
  const int columns = p.width / p.block_width, width = columns * p.block_width;
  for (int top = 0; top + p.block_height <= p.height; top += p.block_height) {
    std::fill_n(changes, width, W(0));
    std::fill_n(sizes, width, W(0));
    for (int y = top; y < top + p.block_height; ++y) {
      const T *now = row_at<T>(p.now, p.pitch, y), *before = row_at<T>(p.before, p.before_pitch, y);
      for (int x = 0; x < width; ++x) {
        const W change = W(now[x]) - W(before[x]);
        changes[x] += change;
        sizes[x] += std::max<W>(change, -change);
      }
    }
    for (int first = 0; first < width; first += p.block_width) {
      decltype(+W()) change = 0, size = 0;
#pragma clang loop vectorize_width(8) interleave_count(1)
      for (int x = first; x < first + p.block_width; ++x) change += changes[x], size += sizes[x];
      *shift++ = change;
      *spread++ = size;
    }
  }
}

template <typename T, typename W = Wide<T>>
void hold(const unhaze_planes p, Rows rows, const float* weight, const float* limit) {
  constexpr bool kWhole = std::is_integral_v<T>;
  W* __restrict weights = reinterpret_cast<W*>(rows.first), * __restrict ends =
                                                                reinterpret_cast<W*>(rows.second);
  const int columns = p.width / p.block_width;
  for (int y = 0; y < p.height; ++y) {
    if (y % p.block_height == 0 && y + p.block_height <= p.height) {
      for (int column = 0; column < columns; ++column, ++weight, ++limit) {
        const int first = column * p.block_width,
                  count = column + 1 < columns ? p.block_width : p.width - first;
        const W own = kWhole ? *weight * (1 << kWeightBits) + 0.5f : *weight;
        const W end = kWhole ? std::min(2 * *limit, 2.f * std::numeric_limits<T>::max()) + 0.5f : 2 * *limit;
#pragma clang loop vectorize_width(8) interleave_count(1)
        for (int x = first; x < first + count; ++x) weights[x] = own, ends[x] = end;
      }
    }
    T* __restrict now = row_at<T>(p.now, p.pitch, y);
    const T* __restrict before = row_at<T>(p.before, p.before_pitch, y);
    for (int x = 0; x < p.width; ++x) {
      const W change = W(now[x]) - W(before[x]), size = std::max<W>(change, -change);
      W back = std::min(size, std::max<W>(ends[x] - size, 0)) * weights[x];
      if constexpr (kWhole) back = W(back + (1 << (kWeightBits - 1))) >> kWeightBits;
      now[x] -= change < 0 ? W(-back) : back;
    }
  }
}

template <typename Run>
unhaze_status for_its_samples(const unhaze_planes* planes, void* workspace, Run run) {
  if (!unhaze_planes_are_sound(planes)) return fail(UNHAZE_BAD_ARGUMENT, "the planes hold no whole block");
  Arena arena(workspace);
  const Rows rows(arena, *planes);
  planes->sample_bytes == 1   ? run(uint8_t(), rows)
  : planes->sample_bytes == 2 ? run(uint16_t(), rows)
                              : run(0.f, rows);
  return UNHAZE_OK;
}

}  // namespace
}  // namespace unhaze

using namespace unhaze;

size_t unhaze_cpu_compare_blocks_workspace(const unhaze_planes* planes) {
  return unhaze_planes_are_sound(planes) ? workspace_of<Rows>(*planes) : 0;
}

size_t unhaze_cpu_hold_still_workspace(const unhaze_planes* planes) {
  return unhaze_cpu_compare_blocks_workspace(planes);
}

unhaze_status unhaze_cpu_compare_blocks(const unhaze_planes* planes, float* shift, float* spread,
                                        void* workspace) {
  UNHAZE_TRY(check_pointers({shift, spread, workspace}));
  return for_its_samples(planes, workspace,
                         [=]<typename T>(T, Rows rows) { compare<T>(*planes, rows, shift, spread); });
}

unhaze_status unhaze_cpu_hold_still(const unhaze_planes* planes, const float* weight, const float* limit,
                                    void* workspace) {
  UNHAZE_TRY(check_pointers({weight, limit, workspace}));
  return for_its_samples(planes, workspace,
                         [=]<typename T>(T, Rows rows) { hold<T>(*planes, rows, weight, limit); });
}

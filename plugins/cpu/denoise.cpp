// Noise reduction over time. 8-bit samples stay bytes as far as they can, for the most lanes.
#include "frames.h"
#include "unhaze_denoise.h"

namespace unhaze {
namespace {

using Bytes = xsimd::batch<uint8_t>;
using Pairs = xsimd::batch<uint16_t>;  // of bytes, which lie in the same block

// Holds a deep sample's change, its sum over a block's rows, and its product with a weight.
template <typename T>
using Wide = std::conditional_t<std::is_integral_v<T>, int32_t, float>;

constexpr int kWeightBits = 7;
constexpr int kAhead = 4096;  // bytes

// Three rows of the widest type, each with a value for every sample of a plane's row.
struct Rows {
  float *first, *second, *third;

  Rows(Arena& arena, const unhaze_planes& planes)
      : first(arena.take(planes.width)), second(arena.take(planes.width)), third(arena.take(planes.width)) {}
};

template <typename T>
T* row_at(const void* plane, int pitch, int y) {
  return (T*)(static_cast<const uint8_t*>(plane) + int64_t(y) * pitch);
}

// How far each sample has risen and how far it has fallen, of which one is 0.
template <bool Whole>
UNHAZE_INLINE std::array<Bytes, 2> rise_and_fall(const uint8_t* now, const uint8_t* before, int x,
                                                 int count) {
  const Bytes a = read<uint8_t, Whole, Bytes>(now, x, count),
              b = read<uint8_t, Whole, Bytes>(before, x, count);
  return {xsimd::ssub(a, b), xsimd::ssub(b, a)};
}

// Adds a row's changes and their sizes to those of each two samples.
void add_row(const uint8_t* now, const uint8_t* before, int width, int16_t* changes, int16_t* sizes) {
  along_row<Bytes::size>(0, width, [=]<bool Whole>(int x, int count) {
    __builtin_prefetch(now + x + kAhead, 0, 2);
    __builtin_prefetch(before + x + kAhead, 0, 2);
    const auto [rise, fall] = rise_and_fall<Whole>(now, before, x, count);
    const auto of_both = [](Bytes bytes) {
      const auto pairs = xsimd::bitwise_cast<uint16_t>(bytes);
      return xsimd::bitwise_cast<int16_t>((pairs & 255) + (pairs >> 8));
    };
    const auto rises = of_both(rise), falls = of_both(fall);
    (xsimd::load_unaligned(changes + x / 2) + rises - falls).store_unaligned(changes + x / 2);
    (xsimd::load_unaligned(sizes + x / 2) + rises + falls).store_unaligned(sizes + x / 2);
  });
}

// The same for each deep sample.
template <typename T, typename W>
void add_row(const T* now, const T* before, int width, W* __restrict changes, W* __restrict sizes) {
  for (int x = 0; x < width; ++x) {
    const W change = W(now[x]) - W(before[x]);
    changes[x] += change;
    sizes[x] += std::max<W>(change, -change);
  }
}

template <typename T, typename W = std::conditional_t<sizeof(T) == 1, int16_t, Wide<T>>>
void compare(const unhaze_planes p, Rows rows, float* shift, float* spread) {
  W *changes = reinterpret_cast<W*>(rows.first), *sizes = reinterpret_cast<W*>(rows.second);
  const int columns = p.width / p.block_width, sums = p.block_width / (sizeof(T) == 1 ? 2 : 1);
  for (int top = 0; top + p.block_height <= p.height; top += p.block_height) {
    std::fill_n(changes, columns * sums, W(0));
    std::fill_n(sizes, columns * sums, W(0));
    for (int y = top; y < top + p.block_height; ++y) {
      add_row(row_at<const T>(p.now, p.pitch, y), row_at<const T>(p.before, p.before_pitch, y),
              columns * p.block_width, changes, sizes);
    }
    for (int first = 0; first < columns * sums; first += sums) {
      Wide<T> change = 0, size = 0;
#pragma clang loop vectorize_width(8) interleave_count(1)
      for (int x = first; x < first + sums; ++x) change += changes[x], size += sizes[x];
      *shift++ = change;
      *spread++ = size;
    }
  }
}

// What the blocks give each sample of a row, or each two of 8 bits, which have the halves in both bytes.
template <typename W>
struct Holds {
  W* weights;
  W *lower, *upper;  // halves of twice the limit, rounded each way so that half a level is kept
};

void hold_row(uint8_t* now, const uint8_t* before, int width, Holds<uint16_t> holds) {
  along_row<Bytes::size>(0, width, [=]<bool Whole>(int x, int count) {
    const auto [rise, fall] = rise_and_fall<Whole>(now, before, x, count);
    const auto bytes = [&](const uint16_t* row) {
      return xsimd::bitwise_cast<uint8_t>(Pairs::load_unaligned(row + x / 2));
    };
    const Bytes size = rise | fall;
    const Pairs weight = Pairs::load_unaligned(holds.weights + x / 2);
    const auto reach = xsimd::bitwise_cast<uint16_t>(
        xsimd::ssub(xsimd::min(size, bytes(holds.lower)), xsimd::ssub(size, bytes(holds.upper))));
    const auto share = [&](Pairs of) { return (of * weight + (1 << (kWeightBits - 1))) >> kWeightBits; };
    const auto back = xsimd::bitwise_cast<uint8_t>(share(reach & 255) | share(reach >> 8) << 8);
    const Bytes samples = read<uint8_t, Whole, Bytes>(now, x, count);
    write<uint8_t, Whole>(now, x, count, samples - xsimd::min(back, rise) + xsimd::min(back, fall));
  });
}

template <typename T, typename W>
void hold_row(T* __restrict now, const T* __restrict before, int width, Holds<W> holds) {
  for (int x = 0; x < width; ++x) {
    const W change = W(now[x]) - W(before[x]), size = std::max<W>(change, -change);
    W back = std::min(size, std::max<W>(holds.lower[x] + holds.upper[x] - size, 0)) * holds.weights[x];
    if constexpr (std::is_integral_v<T>) back = (back + (1 << (kWeightBits - 1))) >> kWeightBits;
    now[x] -= change < 0 ? -back : back;
  }
}

template <typename T, typename W = std::conditional_t<sizeof(T) == 1, uint16_t, Wide<T>>>
void hold(const unhaze_planes p, Rows rows, const float* weight, const float* limit) {
  using Batch = xsimd::batch<W>;
  constexpr bool kWhole = std::is_integral_v<T>;
  constexpr int kShared = sizeof(T) == 1 ? 2 : 1;  // samples to an element of `holds`
  const Holds<W> holds{reinterpret_cast<W*>(rows.first), reinterpret_cast<W*>(rows.second),
                       reinterpret_cast<W*>(rows.third)};
  const int columns = p.width / p.block_width, each = p.block_width / kShared;
  for (int y = 0; y < p.height; ++y) {
    if (y % p.block_height == 0 && y + p.block_height <= p.height) {
      for (int column = 0; column < columns; ++column, ++weight, ++limit) {
        const int first = column * each,
                  last = column + 1 < columns ? first + each : (p.width + kShared - 1) / kShared;
        const W own = kWhole ? *weight * (1 << kWeightBits) + 0.5f : *weight;
        const W end = kWhole ? 2 * std::min<float>(*limit, std::numeric_limits<T>::max()) + 0.5f : 2 * *limit;
        const W lower = end / 2, both = kShared == 2 ? 0x101 : 1;
        // The next block overwrites what passes this one's end.
        for (int x = first; x < last; x += Batch::size) {
          Batch(own).store_unaligned(holds.weights + x);
          Batch(lower * both).store_unaligned(holds.lower + x);
          Batch((end - lower) * both).store_unaligned(holds.upper + x);
        }
      }
    }
    hold_row(row_at<T>(p.now, p.pitch, y), row_at<const T>(p.before, p.before_pitch, y), p.width, holds);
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

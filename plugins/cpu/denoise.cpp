// The second step of noise reduction. Samples keep their own type as far as they can, for the most lanes.
#include "samples.h"
#include "unhaze_denoise.h"

namespace unhaze {
namespace {

// Of a weight of whole levels.
constexpr int kWeightBits = 15;
// It is rounded to this many steps. Finer ones let a little more of the noise through.
constexpr int kWeightSteps = 128;
constexpr int kAhead = 8192;  // bytes

// Rows of the widest type, each with a value for every sample of a plane's row.
struct Rows {
  float* rows[6];

  Rows(Arena& arena, const unhaze_planes& planes) {
    for (float*& row : rows) row = arena.take(planes.width);
  }

  template <typename T>
  T* as(int index) const {
    return reinterpret_cast<T*>(rows[index]);
  }
};

// What the blocks give each sample of a row, or each two of 8 bits, which have the halves in both bytes.
template <typename W>
struct Holds {
  W* weights;
  W *lower, *upper;  // halves of twice the limit, rounded each way so that half a level is kept
};

// That share of each sample, to the nearest level.
UNHAZE_INLINE Bytes share_of(Bytes samples, Shorts weight) {
  const auto pairs = xsimd::bitwise_cast<uint16_t>(samples);  // which lie in the same block
  const auto share = [&](auto of) { return times(xsimd::bitwise_cast<int16_t>(of), weight); };
  return xsimd::bitwise_cast<uint8_t>(share(pairs & 255) | share(pairs >> 8) << 8);
}

UNHAZE_INLINE auto share_of(xsimd::batch<uint16_t> samples, Shorts weight) {
  // As a signed number, one with its top bit set is 65536 too little.
  const Shorts signed_samples = xsimd::bitwise_cast<int16_t>(samples);
  return xsimd::bitwise_cast<uint16_t>(times(signed_samples, weight) +
                                       ((signed_samples >> 15) & (weight + weight)));
}

UNHAZE_INLINE Floats share_of(Floats samples, Floats weight) { return samples * weight; }

// A difference that stops at 0.
template <typename Batch>
UNHAZE_INLINE Batch excess(Batch a, Batch b) {
  if constexpr (std::is_same_v<Batch, Floats>)
    return xsimd::max(a - b, Floats(0));
  else
    return xsimd::ssub(a, b);
}

template <typename T, typename W>
void hold_row(uint8_t* now, uint8_t* before, int width, Holds<W> holds) {
  using Batch = xsimd::batch<T>;
  using Weights = std::conditional_t<std::is_integral_v<T>, Shorts, Floats>;
  const auto prefetch = [=](size_t x) {
    for (const uint8_t* row : {now, before}) __builtin_prefetch(row + x * sizeof(T) + kAhead);
  };
  along_lines<T, Batch::size>(
      width, prefetch, [=]<bool Whole>(size_t x, int count) __attribute__((always_inline)) {
        const auto own = [&](const W* row) {
          return Batch::load_unaligned(reinterpret_cast<const T*>(row) + x);
        };
        const Batch a = read<T, Whole, Batch>(now, x, count), b = read<T, Whole, Batch>(before, x, count);
        const Weights weight = xsimd::bitwise_cast<typename Weights::value_type>(own(holds.weights));
        // Where things move, that spares writing the picture again.
        if (xsimd::all(weight == Weights(0))) return write<T, Whole>(before, x, count, a);
        const Batch rise = excess(a, b), fall = excess(b, a);  // One of them is 0.
        const Batch size = rise | fall;
        const Batch back =
            share_of(excess(xsimd::min(size, own(holds.lower)), excess(size, own(holds.upper))), weight);
        const Batch held = a - xsimd::min(back, rise) + xsimd::min(back, fall);
        write<T, Whole>(now, x, count, held);
        write<T, Whole>(before, x, count, held);
      });
}

// Gives a row of `width` elements the values of its blocks, which have `each`, in stores of `Count`.
template <int Count, typename W>
void spread_out(Holds<W> blocks, Holds<W> holds, int columns, int each, int width) {
  const auto store = [=](int column, int x) {
    std::fill_n(holds.weights + x, Count, W(blocks.weights[column]));
    std::fill_n(holds.lower + x, Count, W(blocks.lower[column]));
    std::fill_n(holds.upper + x, Count, W(blocks.upper[column]));
  };
  // From the blocks' ends to their starts. What passes a block's end is overwritten by the next block.
  for (int x = (each - 1) / Count * Count; x >= 0; x -= Count) {
#pragma clang loop vectorize(disable)
    for (int column = 0; column < columns; ++column) store(column, column * each + x);
  }
  for (int x = columns * each; x < width; x += Count) store(columns - 1, x);
}

template <typename T, typename W = std::conditional_t<std::is_integral_v<T>, uint16_t, float>>
void hold(const unhaze_planes p, Rows rows, const float* weight, const float* limit) {
  constexpr bool kWhole = std::is_integral_v<T>;
  constexpr int kShared = sizeof(T) == 1 ? 2 : 1;  // samples to an element of `holds`
  const Holds<W> blocks{rows.as<W>(0), rows.as<W>(1), rows.as<W>(2)},
      holds{rows.as<W>(3), rows.as<W>(4), rows.as<W>(5)};
  const int columns = p.width / p.block_width, each = p.block_width / kShared;
  // For a narrow block, most of a whole vector would be overwritten, and would straddle two lines of the
  // cache.
  constexpr int kFew = 16 / sizeof(W);
  const auto spread = each <= kFew ? spread_out<kFew, W> : spread_out<xsimd::batch<W>::size, W>;
  for (int y = 0; y < p.height; ++y) {
    if (y % p.block_height == 0 && y + p.block_height <= p.height) {
      for (int column = 0; column < columns; ++column, ++weight, ++limit) {
        constexpr int kOne = 1 << kWeightBits;
        const int rounded = int(*weight * kWeightSteps + 0.5f) * (kOne / kWeightSteps);
        blocks.weights[column] = kWhole ? std::min(rounded, kOne - 1) : *weight;
        const Wide<T> end =
            kWhole ? 2 * std::min<float>(*limit, std::numeric_limits<T>::max()) + 0.5f : 2 * *limit;
        const Wide<T> lower = end / 2, both = kShared == 2 ? 0x101 : 1;
        blocks.lower[column] = lower * both;
        blocks.upper[column] = (end - lower) * both;
      }
      spread(blocks, holds, columns, each, (p.width + kShared - 1) / kShared);
    }
    hold_row<T>(row_at<uint8_t>(p.now, p.pitch, y), row_at<uint8_t>(p.before, p.before_pitch, y), p.width,
                holds);
  }
}

}  // namespace
}  // namespace unhaze

using namespace unhaze;

size_t unhaze_cpu_hold_still_workspace(const unhaze_planes* planes) {
  return unhaze_planes_are_sound(planes) ? workspace_of<Rows>(*planes) : 0;
}

unhaze_status unhaze_cpu_hold_still(const unhaze_planes* planes, const float* weight, const float* limit,
                                    void* workspace) {
  UNHAZE_TRY(check_pointers({weight, limit, workspace}));
  if (!unhaze_planes_are_sound(planes)) return fail(UNHAZE_BAD_ARGUMENT, "the planes hold no whole block");
  Arena arena(workspace);
  const int bytes = planes->sample_bytes;
  const auto run = bytes == 1 ? hold<uint8_t> : bytes == 2 ? hold<uint16_t> : hold<float>;
  run(*planes, Rows(arena, *planes), weight, limit);
  return UNHAZE_OK;
}

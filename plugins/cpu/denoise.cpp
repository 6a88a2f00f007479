// The second step of noise reduction. 8-bit samples stay bytes as far as they can, for the most lanes.
#include "samples.h"
#include "unhaze_denoise.h"

namespace unhaze {
namespace {

using Pairs = xsimd::batch<uint16_t>;  // of bytes, which lie in the same block

// Of a weight of whole levels. Its product with a deep sample must fit 32 bits.
constexpr int kWeightBits = 15;
// It is rounded to this many steps. Finer ones let a little more of the noise through.
constexpr int kWeightSteps = 128;
constexpr int kAhead = 4096;  // bytes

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

void hold_row(uint8_t* now, uint8_t* before, int width, Holds<uint16_t> holds) {
  along_row<Bytes::size>(0, width, [=]<bool Whole>(size_t x, int count) {
    __builtin_prefetch(now + x + kAhead);
    __builtin_prefetch(before + x + kAhead);
    const Bytes a = read<uint8_t, Whole, Bytes>(now, x, count),
                b = read<uint8_t, Whole, Bytes>(before, x, count);
    const Bytes rise = xsimd::ssub(a, b), fall = xsimd::ssub(b, a);  // One of them is 0.
    const auto bytes = [&](const uint16_t* row) {
      return xsimd::bitwise_cast<uint8_t>(Pairs::load_unaligned(row + x / 2));
    };
    const Bytes size = rise | fall;
    const Shorts weight = xsimd::bitwise_cast<int16_t>(Pairs::load_unaligned(holds.weights + x / 2));
    // Where things move, that spares writing the picture again.
    if (xsimd::all(weight == Shorts(0))) return write<uint8_t, Whole>(before, x, count, a);
    const auto reach = xsimd::bitwise_cast<uint16_t>(
        xsimd::ssub(xsimd::min(size, bytes(holds.lower)), xsimd::ssub(size, bytes(holds.upper))));
    const auto share = [&](Pairs of) { return times(xsimd::bitwise_cast<int16_t>(of), weight); };
    const auto back = xsimd::bitwise_cast<uint8_t>(share(reach & 255) | share(reach >> 8) << 8);
    const Bytes held = a - xsimd::min(back, rise) + xsimd::min(back, fall);
    write<uint8_t, Whole>(now, x, count, held);
    write<uint8_t, Whole>(before, x, count, held);
  });
}

template <typename T, typename W>
void hold_row(T* __restrict now, T* __restrict before, int width, Holds<W> holds) {
  for (int x = 0; x < width; ++x) {
    const W change = W(now[x]) - W(before[x]), size = std::max<W>(change, -change);
    W back = std::min(size, std::max<W>(holds.lower[x] + holds.upper[x] - size, 0)) * holds.weights[x];
    if constexpr (std::is_integral_v<T>) back = (back + (1 << (kWeightBits - 1))) >> kWeightBits;
    before[x] = now[x] -= change < 0 ? -back : back;
  }
}

template <typename T, typename W = std::conditional_t<sizeof(T) == 1, uint16_t, Wide<T>>>
void hold(const unhaze_planes p, Rows rows, const float* weight, const float* limit) {
  using Batch = xsimd::batch<W>;
  constexpr bool kWhole = std::is_integral_v<T>;
  constexpr int kShared = sizeof(T) == 1 ? 2 : 1;  // samples to an element of `holds`
  const Holds<W> blocks{rows.as<W>(0), rows.as<W>(1), rows.as<W>(2)},
      holds{rows.as<W>(3), rows.as<W>(4), rows.as<W>(5)};
  const int columns = p.width / p.block_width, each = p.block_width / kShared;
  const auto spread_out = [=](int column, int x) {
    Batch(blocks.weights[column]).store_unaligned(holds.weights + x);
    Batch(blocks.lower[column]).store_unaligned(holds.lower + x);
    Batch(blocks.upper[column]).store_unaligned(holds.upper + x);
  };
  for (int y = 0; y < p.height; ++y) {
    if (y % p.block_height == 0 && y + p.block_height <= p.height) {
      for (int column = 0; column < columns; ++column, ++weight, ++limit) {
        constexpr int kOne = 1 << kWeightBits;
        const int rounded = int(*weight * kWeightSteps + 0.5f) * (kOne / kWeightSteps);
        blocks.weights[column] = kWhole ? std::min(rounded, kOne - 1) : *weight;
        const W end = kWhole ? 2 * std::min<float>(*limit, std::numeric_limits<T>::max()) + 0.5f : 2 * *limit;
        const W lower = end / 2, both = kShared == 2 ? 0x101 : 1;
        blocks.lower[column] = lower * both;
        blocks.upper[column] = (end - lower) * both;
      }
      // From the blocks' ends to their starts. What passes a block's end is overwritten by the next block.
      for (int x = (each - 1) / Batch::size * Batch::size; x >= 0; x -= Batch::size) {
#pragma clang loop vectorize(disable)
        for (int column = 0; column < columns; ++column) spread_out(column, column * each + x);
      }
      for (int x = columns * each; x * kShared < p.width; x += Batch::size) spread_out(columns - 1, x);
    }
    hold_row(row_at<T>(p.now, p.pitch, y), row_at<T>(p.before, p.before_pitch, y), p.width, holds);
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

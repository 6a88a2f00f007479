#include "comparer.h"

#include "samples.h"

namespace unhaze {
namespace {

using Words = xsimd::batch<uint32_t>;
using Longs = xsimd::batch<uint64_t>;

// Lanes that add up, in twos, to the distances between each eight bytes.
UNHAZE_INLINE Words distances(Bytes a, Bytes b) {
#if defined(__aarch64__)
  return vpaddlq_u16(vpaddlq_u8(vabdq_u8(a, b)));
#elif defined(UNHAZE_X86)
  return UNHAZE_X86(sad_epu8)(a, b);
#else
  return _mm_sad_epu8(a, b);
#endif
}

UNHAZE_INLINE Longs in_twos(Words words) {
  const Longs both = xsimd::bitwise_cast<uint64_t>(words);
  return (both + (both << 32)) >> 32;
}

}  // namespace

Comparer::Comparer(Arena& arena, const unhaze_comparison* comparison) : comparison_(comparison) {
  if (!comparison) return;
  const unhaze_planes& first = comparison->planes[0];
  end_ = first.height / first.block_height * first.block_height;
  columns_ = first.width / first.block_width;
  width_ = columns_ * first.block_width;
  changes_ = arena.take(width_);
  sizes_ = arena.take(width_);
}

unhaze_status Comparer::check(const unhaze_comparison* comparison) {
  if (!comparison) return UNHAZE_OK;
  UNHAZE_TRY(check_pointers({comparison->shift, comparison->spread}));
  const auto shape = [](const unhaze_planes& p) {
    return std::tuple(p.sample_bytes, p.width, p.height, p.block_width, p.block_height);
  };
  const auto is_sound = [&](const unhaze_planes& p) {
    return unhaze_planes_are_sound(&p) && (p.block_width | p.block_height) % 8 == 0 &&
           shape(p) == shape(comparison->planes[0]);
  };
  const int count = comparison->count;
  return 1 <= count && count <= 3 && std::all_of(comparison->planes, comparison->planes + count, is_sound)
             ? UNHAZE_OK
             : fail(UNHAZE_BAD_ARGUMENT, "the planes to compare differ, or hold no whole block of 8 or 16");
}

void Comparer::add_bytes(const unhaze_planes& p) const {
  Words *const rises = static_cast<Words*>(changes_), *const sizes = static_cast<Words*>(sizes_);
  const uint8_t *now = row_at<uint8_t>(p.now, p.pitch, next_),
                *before = row_at<uint8_t>(p.before, p.before_pitch, next_);
  const int64_t pitch = p.pitch, before_pitch = p.before_pitch;
  along_row<Bytes::size>(0, width_, [=]<bool Whole>(size_t x, int count) {
    Words rise = rises[x / Bytes::size], size = sizes[x / Bytes::size];
    for (int i = 0; i < kRows; ++i) {
      const Bytes a = read<uint8_t, Whole, Bytes>(now + i * pitch, x, count),
                  b = read<uint8_t, Whole, Bytes>(before + i * before_pitch, x, count);
      rise += distances(xsimd::max(a, b), b);
      size += distances(a, b);
    }
    rises[x / Bytes::size] = rise, sizes[x / Bytes::size] = size;
  });
}

void Comparer::finish_bytes(float* shift, float* spread) const {
  // For each eight columns, the sizes in the low half and the rises in the high one.
  uint64_t* const sums = static_cast<uint64_t*>(sizes_);
  for (int i = 0; i * int(Bytes::size) < width_; ++i) {
    const Words rises = static_cast<Words*>(changes_)[i], sizes = static_cast<Words*>(sizes_)[i];
    (in_twos(sizes) | in_twos(rises) << 32).store_aligned(sums + i * Longs::size);
  }
  const uint64_t* own = sums;
  for (int column = 0, each = width_ / columns_ / 8; column < columns_; ++column) {
    uint64_t both = 0;
#pragma clang loop vectorize(disable) unroll(disable)
    for (int i = 0; i < each; ++i) both += *own++;
    const int size = int(both), rise = int(both >> 32);
    shift[column] = rise - (size - rise);
    spread[column] = size;
  }
}

template <typename T>
void Comparer::add_deep(const unhaze_planes& p) const {
  using W = Wide<T>;
  using Batch = xsimd::batch<W>;
  W *const changes = static_cast<W*>(changes_), *const sizes = static_cast<W*>(sizes_);
  const uint8_t *now = row_at<uint8_t>(p.now, p.pitch, next_),
                *before = row_at<uint8_t>(p.before, p.before_pitch, next_);
  const int64_t pitch = p.pitch, before_pitch = p.before_pitch;
  along_row(0, width_, [=]<bool Whole>(size_t x, int count) {
    Batch sum = Batch::load_aligned(changes + x), size = Batch::load_aligned(sizes + x);
    for (int i = 0; i < kRows; ++i) {
      const Batch change = read<T, Whole, Batch>(now + i * pitch, x, count) -
                           read<T, Whole, Batch>(before + i * before_pitch, x, count);
      sum += change;
      size += xsimd::abs(change);
    }
    sum.store_aligned(changes + x), size.store_aligned(sizes + x);
  });
}

template <typename T>
void Comparer::finish_deep(float* shift, float* spread) const {
  using Eight = Vector<Wide<T>, 8>;
  const Eight *changes = static_cast<Eight*>(changes_), *sizes = static_cast<Eight*>(sizes_);
  const auto total = [](const Eight& sums) {
    const auto four = sums.lo + sums.hi;
    return (four[0] + four[2]) + (four[1] + four[3]);
  };
  for (int column = 0, each = width_ / columns_ / 8; column < columns_; ++column) {
    Eight change = 0, size = 0;
    for (int i = 0; i < each; ++i) change += *changes++, size += *sizes++;
    shift[column] = total(change);
    spread[column] = total(size);
  }
}

void Comparer::add_rows() {
  const unhaze_planes& first = comparison_->planes[0];
  const int bytes = first.sample_bytes, row = next_ / first.block_height, within = next_ % first.block_height;
  if (!within) {
    for (void* sums : {changes_, sizes_}) std::memset(sums, 0, width_ * (bytes == 1 ? 1 : 4) + sizeof(Words));
  }
  for (const unhaze_planes* p = &first; p != &first + comparison_->count; ++p)
    bytes == 1 ? add_bytes(*p) : bytes == 2 ? add_deep<uint16_t>(*p) : add_deep<float>(*p);
  if (within + kRows < first.block_height) return;
  float *shift = comparison_->shift + row * columns_, *spread = comparison_->spread + row * columns_;
  bytes == 1   ? finish_bytes(shift, spread)
  : bytes == 2 ? finish_deep<uint16_t>(shift, spread)
               : finish_deep<float>(shift, spread);
}

}  // namespace unhaze

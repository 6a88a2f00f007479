// A frame as a small picture: averages of its areas, or samples of its pixels.
#include "frames.h"

namespace unhaze {
namespace {

// How much of a cell lies on a pixel, as a share of the cell.
float overlap(int cell, int cells, int pixel, int pixels) {
  const int from = std::max(cell * pixels, pixel * cells),
            to = std::min((cell + 1) * pixels, (pixel + 1) * cells);
  return float(std::max(to - from, 0)) / float(pixels);
}

// Asks for the lines of a plane in their order, since memory gives one stream of addresses twice as fast as
// several.
struct Fetcher {
  const uint8_t* row;
  int64_t pitch, bytes, x = 0;

  UNHAZE_INLINE void fetch(int64_t lines) {
#pragma nounroll
    for (; lines > 0; --lines) {
      prefetch_source(row + x);
      if ((x += kLine) >= bytes) x = 0, row += pitch;
    }
  }
};

// Sums down each column first, which reads every sample once, and then along the sums.
template <int Channels>
class PlaneShrinker {
 public:
  PlaneShrinker(Arena& arena, int height, int width, int rows, int columns)
      : height_(height),
        width_(width),
        rows_(rows),
        columns_(columns),
        vectors_((Channels * (columns / width + 2) + kStep - 1) / kStep),
        sums_(arena.take(Channels * columns + (vectors_ + 1) * kLanes)),
        across_(arena.take(whole_vectors(width) * vectors_ * kLanes)),
        starts_(arena.take<int>(whole_vectors(width))) {}

  static constexpr bool kClipped = true;  // whether what comes of YUV is

  template <typename T>
  void run(const unhaze_frame& frame, int plane, float* const (&outputs)[Channels], float scale) {
    weigh_columns(scale);
    std::fill_n(sums_ + Channels * columns_, vectors_ * kLanes, 0.f);
    const int64_t bytes = Channels * columns_ * sizeof(T), lines = (bytes + kLine - 1) / kLine,
                  steps = whole_vectors(width_) / kLanes;
    for (int y = 0; y < height_; ++y) {
      // The next row of cells is fetched through both parts of the work on this one. Summing down sets the
      // processor's own prefetch going too, which is all but enough for floats.
      const int next = (y + 1) * rows_ / height_, coming = std::min(y + 2, height_) * rows_ / height_ - next;
      Fetcher fetcher{row_of(frame, plane, next + 1 + kAhead / bytes), frame.pitches[plane], bytes};
      const int early = (coming + 1) / (std::is_integral_v<T> ? 2 : 8),
                late = ((coming - early) * lines + steps - 1) / steps;
      // 16 bits hold the sum of 257 bytes.
      if (sizeof(T) == 1 && rows_ / height_ <= 257)
        sum_down<T, std::conditional_t<sizeof(T) == 1, uint16_t, Wide<T>>>(frame, plane, y, fetcher, early);
      else
        sum_down<T, Wide<T>>(frame, plane, y, fetcher, early);
      along_row(0, width_, [&]<bool Whole>(int x, int count) {
        fetcher.fetch(late);
        const auto totals = transposed(sums_across(x));
#pragma unroll
        for (int c = 0; c < Channels; ++c) {
          Floats total = totals[c];
#pragma unroll
          for (int lane = c + Channels; lane < kStep; lane += Channels) total += totals[lane];
          write<float, Whole>(reinterpret_cast<uint8_t*>(outputs[c] + y * width_), x, count, total);
        }
      });
    }
  }

 private:
  static constexpr int kStep = kWholePixels<Channels>;
  static constexpr int kAhead = 4096;  // bytes, at the least

  // For each of a vector's worth of cells, a vector whose lanes add up to its channels.
  UNHAZE_INLINE std::array<Floats, kLanes> sums_across(int first) const {
    std::array<Floats, kLanes> totals;
    totals.fill(0.f);
    const float* weights = across_ + first * vectors_ * kLanes;
    for (int v = 0; v < vectors_; ++v) {
#pragma unroll
      for (int i = 0; i < kLanes; ++i, weights += kLanes)
        totals[i] = xsimd::fma(load(sums_ + v * kStep + starts_[first + i]), load(weights), totals[i]);
    }
    return totals;
  }

  // In the order in which `sums_across` reads them. Cells past the last repeat it.
  void weigh_columns(float scale) {
    const Ints pixels = xsimd::to_int(lane_numbers() / float(Channels));
    for (int x = 0; x < whole_vectors(width_); ++x) {
      const int cell = std::min(x, width_ - 1), first = cell * columns_ / width_;
      starts_[x] = Channels * first;
      for (int v = 0; v < vectors_; ++v) {
        const Ints left = (pixels + first + v * (kStep / Channels)) * width_;
        const Ints from = xsimd::max(left, Ints(cell * columns_)),
                   to = xsimd::min(left + width_, Ints((cell + 1) * columns_));
        store(across_ + ((x / kLanes * vectors_ + v) * kLanes + x % kLanes) * kLanes,
              xsimd::to_float(xsimd::max(to - from, Ints(0))) * (scale / float(columns_)));
      }
    }
  }

  // The rows between a cell's first and its last have one weight, so they are only added up, as `Sum`. For
  // each line's width of columns, it fetches `lines`.
  template <typename T, typename Sum>
  UNHAZE_INLINE void sum_down(const unhaze_frame& frame, int plane, int y, Fetcher& fetcher,
                              int lines) const {
    using Sums = xsimd::batch<Sum>;
    using Batch = xsimd::batch<Wide<T>>;
    constexpr int kCount = kLine / sizeof(T);
    const int top = y * rows_ / height_, bottom = ((y + 1) * rows_ - 1) / height_;
    const int64_t pitch = frame.pitches[plane];
    const uint8_t *first = row_of(frame, plane, top), *last = row_of(frame, plane, bottom);
    const Floats above = overlap(y, height_, top, rows_), between = float(height_) / float(rows_),
                 below = bottom > top ? overlap(y, height_, bottom, rows_) : 0;
    float* const sums = sums_;
    const auto stretch = [&]<bool Whole, int Count>(int x, int count) __attribute__((always_inline)) {
      std::array<Sums, Count / Sums::size> inner;
      inner.fill(Sums(0));
#pragma nounroll
      for (const uint8_t* row = first + pitch; row < last; row += pitch) {
#pragma unroll
        for (size_t i = 0; i < inner.size(); ++i)
          inner[i] += read<T, Whole, Sums>(row, x + i * Sums::size, count);
      }
      const auto floats = [](Batch samples) { return xsimd::batch_cast<float>(samples); };
#pragma unroll
      for (int i = 0; i < Count; i += kLanes) {
        if (!Whole && i >= count) break;
        const int own = std::min(count - i, kLanes);
        const Batch middle = read<Sum, true, Batch>(reinterpret_cast<const uint8_t*>(inner.data()), i, 0);
        store(sums + x + i, floats(read<T, Whole, Batch>(first, x + i, own)) * above +
                                floats(middle) * between +
                                floats(read<T, Whole, Batch>(last, x + i, own)) * below);
      }
    };
    const int end = Channels * columns_;
    int x = 0;
    for (; x + kCount <= end; x += kCount)
      fetcher.fetch(lines), stretch.template operator()<true, kCount>(x, kCount);
    along_row<Sums::size>(x, end, [&]<bool Whole>(int x, int count) {
      stretch.template operator()<Whole, Sums::size>(x, count);
    });
  }

  int height_, width_, rows_, columns_, vectors_;  // `vectors_` cover the widest cell
  float *sums_, *across_;
  int* starts_;
};

// Takes the pixel under the centre of each cell.
template <int Channels>
class PlaneSampler {
 public:
  PlaneSampler(Arena& arena, int height, int width, int rows, int columns)
      : height_(height), width_(width), rows_(rows), columns_(columns), starts_(arena.take<int>(width)) {}

  static constexpr bool kClipped = false;

  template <typename T>
  void run(const unhaze_frame& frame, int plane, float* const (&outputs)[Channels], float scale) {
    for (int x = 0; x < width_; ++x) starts_[x] = centre(x, width_, columns_) * Channels * sizeof(T);
    for (int y = 0; y < height_; ++y) {
      const uint8_t *row = row_of(frame, plane, centre(y, height_, rows_)),
                    *next = row_of(frame, plane, centre(std::min(y + 1, height_ - 1), height_, rows_));
      along_row(0, width_, [&]<bool Whole>(int x, int count) {
        Lanes<std::conditional_t<std::is_integral_v<T>, int32_t, float>, Floats> channels[Channels] = {};
#pragma unroll
        for (int i = 0; i < kLanes; ++i) {
          const int start = starts_[x + (Whole ? i : std::min(i, count - 1))];
          prefetch_source(next + start);
          T pixel[Channels];
          std::memcpy(pixel, row + start, sizeof pixel);
          for (int c = 0; c < Channels; ++c) channels[c][i] = pixel[c];
        }
        for (int c = 0; c < Channels; ++c) {
          const auto levels = __builtin_convertvector(channels[c], Lanes<float, Floats>);
          write<float, Whole>(reinterpret_cast<uint8_t*>(outputs[c] + y * width_), x, count,
                              Floats(__builtin_bit_cast(Floats::register_type, levels * scale)));
        }
      });
    }
  }

 private:
  static int centre(int cell, int cells, int pixels) { return (2 * cell + 1) * pixels / (2 * cells); }

  int height_, width_, rows_, columns_;
  int* starts_;  // in bytes
};

template <template <int> class Plane>
class Resize {
 public:
  Resize(Arena& arena, int height, int width, const unhaze_frame& frame)
      : frame_(frame),
        pixels_(height * width),
        packed_(arena, height, width, frame.height, frame.width),
        luma_(arena, height, width, frame.height, frame.width),
        chroma_(arena, height, width, frame.height / 2, frame.width / 2),
        chroma_pairs_(arena, height, width, frame.height / 2, frame.width / 2) {}

  void run(float* picture) {
    float *first = picture, *second = first + pixels_, *third = second + pixels_;
    switch (frame_.layout) {
      case UNHAZE_BGR8:
        return packed_.template run<uint8_t>(frame_, 0, {third, second, first}, 1.f / 255);
      case UNHAZE_BGR16:
        return packed_.template run<uint16_t>(frame_, 0, {third, second, first}, 1.f / 65535);
      case UNHAZE_RGB8:
        return packed_.template run<uint8_t>(frame_, 0, {first, second, third}, 1.f / 255);
      case UNHAZE_PLANAR8:
        return planar_rgb<uint8_t>(picture);
      case UNHAZE_PLANAR_FLOAT:
        return planar_rgb<float>(picture);
      case UNHAZE_NV12:
        luma_.template run<uint8_t>(frame_, 0, {first}, 1);
        chroma_pairs_.template run<uint8_t>(frame_, 1, {second, third}, 1);
        break;
      case UNHAZE_I420:
        planar<uint8_t>(first, second, third);
        break;
      default:
        planar<uint16_t>(first, second, third);
    }
    to_rgb(first, second, third);
  }

 private:
  template <typename T>
  void planar_rgb(float* picture) {
    for (int c = 0; c < 3; ++c)
      luma_.template run<T>(frame_, c, {picture + c * pixels_}, 1 / kFormats[frame_.layout].peak);
  }

  template <typename T>
  void planar(float* y, float* u, float* v) {
    luma_.template run<T>(frame_, 0, {y}, 1);
    chroma_.template run<T>(frame_, 1, {u}, 1);
    chroma_.template run<T>(frame_, 2, {v}, 1);
  }

  void to_rgb(float* __restrict first, float* __restrict second, float* __restrict third) const {
    for (int i = 0; i < pixels_; ++i) {
      const auto channel = [y = first[i], u = second[i], v = third[i]](const float (&row)[4]) {
        const float value = row[0] * y + row[1] * u + row[2] * v + row[3];
        return Plane<1>::kClipped ? std::clamp(value, 0.f, 1.f) : value;
      };
      first[i] = channel(frame_.to_rgb[0]);
      second[i] = channel(frame_.to_rgb[1]);
      third[i] = channel(frame_.to_rgb[2]);
    }
  }

  const unhaze_frame& frame_;
  int pixels_;
  Plane<3> packed_;
  Plane<1> luma_, chroma_;
  Plane<2> chroma_pairs_;
};

template <typename Kernel>
size_t workspace_for(int64_t height, int64_t width, const unhaze_frame* frame) {
  return check_size(height, width) || check_frame(frame) ? 0 : workspace_of<Kernel>(height, width, *frame);
}

template <typename Kernel>
unhaze_status run(int64_t height, int64_t width, const unhaze_frame* frame, float* picture, void* workspace) {
  UNHAZE_TRY(check_size(height, width));
  UNHAZE_TRY(check_frame(frame));
  UNHAZE_TRY(check_pointers({picture, workspace}));
  Arena arena(workspace);
  Kernel(arena, height, width, *frame).run(picture);
  return UNHAZE_OK;
}

}  // namespace
}  // namespace unhaze

using namespace unhaze;

size_t unhaze_cpu_shrink_workspace(int64_t height, int64_t width, const unhaze_frame* frame) {
  return workspace_for<Resize<PlaneShrinker>>(height, width, frame);
}

unhaze_status unhaze_cpu_shrink(int64_t height, int64_t width, const unhaze_frame* frame, float* picture,
                                void* workspace) {
  return run<Resize<PlaneShrinker>>(height, width, frame, picture, workspace);
}

size_t unhaze_cpu_sample_workspace(int64_t height, int64_t width, const unhaze_frame* frame) {
  return workspace_for<Resize<PlaneSampler>>(height, width, frame);
}

unhaze_status unhaze_cpu_sample(int64_t height, int64_t width, const unhaze_frame* frame, float* picture,
                                void* workspace) {
  return run<Resize<PlaneSampler>>(height, width, frame, picture, workspace);
}

// Averages a frame by area: down each column first, which reads every sample once, and then along the sums.
#include "frames.h"

namespace unhaze {
namespace {

// How much of a cell lies on a pixel, as a share of the cell.
float overlap(int cell, int cells, int pixel, int pixels) {
  const int from = std::max(cell * pixels, pixel * cells),
            to = std::min((cell + 1) * pixels, (pixel + 1) * cells);
  return float(std::max(to - from, 0)) / float(pixels);
}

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
        across_(arena.take(width * vectors_ * kLanes)),
        down_(arena.take(rows / height + 2)),
        starts_(arena.take<int>(width)) {}

  template <typename T>
  void run(const unhaze_frame& frame, int plane, float* const (&outputs)[Channels], float scale) {
    weigh_columns(scale);
    std::fill_n(sums_ + Channels * columns_, vectors_ * kLanes, 0.f);
    for (int y = 0; y < height_; ++y) {
      sum_down<T>(frame, plane, y);
      for (int x = 0; x < width_; ++x) {
        const float *sums = sums_ + starts_[x], *weights = across_ + x * vectors_ * kLanes;
        Floats total(0.f);
        for (int v = 0; v < vectors_; ++v)
          total = xsimd::fma(load(sums + v * kStep), load(weights + v * kLanes), total);
        for (int c = 0; c < Channels; ++c) {
          const Mask own = lane_numbers<Channels>() == float(c);
          outputs[c][y * width_ + x] = xsimd::reduce_add(xsimd::select(own, total, Floats(0.f)));
        }
      }
    }
  }

 private:
  static constexpr int kStep = kWholePixels<Channels>;

  void weigh_columns(float scale) {
    for (int x = 0; x < width_; ++x) {
      const int first = x * columns_ / width_;
      starts_[x] = Channels * first;
      for (int i = 0; i < vectors_ * kLanes; ++i) {
        const int pixel = first + (i / kLanes * kStep + i % kLanes) / Channels;
        across_[x * vectors_ * kLanes + i] =
            i % kLanes < kStep ? scale * overlap(x, width_, pixel, columns_) : 0;
      }
    }
  }

  template <typename T>
  void sum_down(const unhaze_frame& frame, int plane, int y) {
    const int top = y * rows_ / height_, rows = ((y + 1) * rows_ + height_ - 1) / height_ - top;
    for (int i = 0; i < rows; ++i) down_[i] = overlap(y, height_, top + i, rows_);
    const uint8_t* first = row_of(frame, plane, top);
    const int64_t pitch = frame.pitches[plane];
    const auto sum = [&, down = down_, sums = sums_]<bool Whole, int Vectors = 1>(int x, int count) {
      using Batch = std::conditional_t<std::is_integral_v<T>, Ints, Floats>;
      std::array<Floats, Vectors> totals;
      totals.fill(0.f);
      for (int i = 0; i < rows; ++i) {
        __builtin_prefetch(first + (rows + i) * pitch + x * sizeof(T), 0, 2);
#pragma unroll
        for (int v = 0; v < Vectors; ++v) {
          const Batch samples = read<T, Whole, Batch>(first + i * pitch, x + v * kLanes, count);
          totals[v] = xsimd::fma(xsimd::batch_cast<float>(samples), Floats(down[i]), totals[v]);
        }
      }
      for (int v = 0; v < Vectors; ++v) store(sums + x + v * kLanes, totals[v]);
    };
    // A cache line of each row at a time, and then what is left.
    constexpr int line = 64 / sizeof(T);
    int x = 0;
    for (; x + line <= Channels * columns_; x += line)
      sum.template operator()<true, line / kLanes>(x, kLanes);
    along_row(x, Channels * columns_, sum);
  }

  int height_, width_, rows_, columns_, vectors_;  // `vectors_` cover the widest cell
  float *sums_, *across_, *down_;
  int* starts_;
};

class Shrink {
 public:
  Shrink(Arena& arena, int height, int width, const unhaze_frame& frame)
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
        return packed_.run<uint8_t>(frame_, 0, {third, second, first}, 1.f / 255);
      case UNHAZE_BGR16:
        return packed_.run<uint16_t>(frame_, 0, {third, second, first}, 1.f / 65535);
      case UNHAZE_RGB8:
        return packed_.run<uint8_t>(frame_, 0, {first, second, third}, 1.f / 255);
      case UNHAZE_PLANAR8:
        return planar_rgb<uint8_t>(picture);
      case UNHAZE_PLANAR_FLOAT:
        return planar_rgb<float>(picture);
      case UNHAZE_NV12:
        luma_.run<uint8_t>(frame_, 0, {first}, 1);
        chroma_pairs_.run<uint8_t>(frame_, 1, {second, third}, 1);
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
      luma_.run<T>(frame_, c, {picture + c * pixels_}, 1 / kFormats[frame_.layout].peak);
  }

  template <typename T>
  void planar(float* y, float* u, float* v) {
    luma_.run<T>(frame_, 0, {y}, 1);
    chroma_.run<T>(frame_, 1, {u}, 1);
    chroma_.run<T>(frame_, 2, {v}, 1);
  }

  void to_rgb(float* __restrict first, float* __restrict second, float* __restrict third) const {
    for (int i = 0; i < pixels_; ++i) {
      const auto channel = [y = first[i], u = second[i], v = third[i]](const float (&row)[4]) {
        return std::clamp(row[0] * y + row[1] * u + row[2] * v + row[3], 0.f, 1.f);
      };
      first[i] = channel(frame_.to_rgb[0]);
      second[i] = channel(frame_.to_rgb[1]);
      third[i] = channel(frame_.to_rgb[2]);
    }
  }

  const unhaze_frame& frame_;
  int pixels_;
  PlaneShrinker<3> packed_;
  PlaneShrinker<1> luma_, chroma_;
  PlaneShrinker<2> chroma_pairs_;
};

}  // namespace
}  // namespace unhaze

using namespace unhaze;

size_t unhaze_cpu_shrink_workspace(int64_t height, int64_t width, const unhaze_frame* frame) {
  return check_size(height, width) || check_frame(frame) ? 0 : workspace_of<Shrink>(height, width, *frame);
}

unhaze_status unhaze_cpu_shrink(int64_t height, int64_t width, const unhaze_frame* frame, float* picture,
                                void* workspace) {
  UNHAZE_TRY(check_size(height, width));
  UNHAZE_TRY(check_frame(frame));
  UNHAZE_TRY(check_pointers({picture, workspace}));
  Arena arena(workspace);
  Shrink(arena, height, width, *frame).run(picture);
  return UNHAZE_OK;
}

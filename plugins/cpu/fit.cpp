// The guided fit, one channel at a time.
#include "frames.h"

namespace unhaze {
namespace {

constexpr int kMaxRadius = 16;

// Levels are centred on this, so that a variance is not the difference of two large numbers.
constexpr float kMiddle = 0.5f;

class Fit {
 public:
  Fit(Arena& arena, int height, int width, int radius)
      : height_(height), width_(width), radius_(radius), row_(arena.take(whole_vectors(width) + 2 * radius)) {
    for (float*& plane : planes_) plane = arena.take(int64_t(height) * width);
  }

  void run(float eps, const float* hazy, const float* output, float* gain, float* offset) {
    const int pixels = height_ * width_;
    auto [x, y, xy, xx, spare] = planes_;
    for (int c = 0; c < 3; ++c, hazy += pixels, output += pixels) {
      for (int i = 0; i < pixels; ++i) {
        x[i] = hazy[i] - kMiddle;
        // The last term is NaN for an overflow, which must not pass for black or white.
        y[i] = std::clamp(output[i], 0.f, 1.f) - kMiddle + (output[i] - output[i]);
        xy[i] = x[i] * y[i];
        xx[i] = x[i] * x[i];
      }
      for (float** plane : {&x, &y, &xy, &xx}) box(*plane, spare);
      for (int i = 0; i < pixels; i += kLanes) {
        const Floats mean_x = load(x + i), mean_y = load(y + i);
        const Floats slope = (load(xy + i) - mean_x * mean_y + eps) / (load(xx + i) - mean_x * mean_x + eps);
        store(x + i, slope);
        store(y + i, mean_y + kMiddle - slope * (mean_x + kMiddle));
      }
      for (float** plane : {&x, &y}) box(*plane, spare);
      for (int i = 0; i < pixels; ++i) {
        gain[c * pixels + i] = x[i] - 1.f;
        offset[c * pixels + i] = y[i];
      }
    }
  }

 private:
  // The mean of each window, with the border repeated. It is written to `spare`, and the two then swap.
  void box(float*& plane, float*& spare) const {
    const int side = 2 * radius_ + 1, width = width_;
    float* inner = row_ + radius_;
    for (int y = 0; y < height_; ++y) {
      const float* rows[2 * kMaxRadius + 1];
      for (int i = 0; i < side; ++i) rows[i] = plane + std::clamp(y + i - radius_, 0, height_ - 1) * width;
      for (int x = 0; x < width; x += kLanes) {
        Floats sum(0.f);
        for (int i = 0; i < side; ++i) sum += load(rows[i] + x);
        store(inner + x, sum);
      }
      std::fill_n(row_, radius_, inner[0]);
      std::fill_n(inner + width, radius_, inner[width - 1]);
      for (int x = 0; x < width; x += kLanes) {
        Floats sum(0.f);
        for (int i = 0; i < side; ++i) sum += load(row_ + x + i);
        store(spare + y * width + x, sum * (1.f / float(side * side)));
      }
    }
    std::swap(plane, spare);
  }

  int height_, width_, radius_;
  float* row_;
  float* planes_[5];
};

unhaze_status check_fit(int64_t height, int64_t width, int radius) {
  UNHAZE_TRY(check_size(height, width));
  return radius < 1 || radius > kMaxRadius ? fail(UNHAZE_BAD_ARGUMENT, "the radius is not from 1 to 16")
                                           : UNHAZE_OK;
}

}  // namespace
}  // namespace unhaze

using namespace unhaze;

size_t unhaze_cpu_fit_workspace(int64_t height, int64_t width, int32_t radius) {
  return check_fit(height, width, radius) ? 0 : workspace_of<Fit>(height, width, radius);
}

unhaze_status unhaze_cpu_fit(int64_t height, int64_t width, int32_t radius, float eps, const float* hazy,
                             const float* output, float* gain, float* offset, void* workspace) {
  UNHAZE_TRY(check_fit(height, width, radius));
  UNHAZE_TRY(check_pointers({hazy, output, gain, offset, workspace}));
  Arena arena(workspace);
  Fit(arena, height, width, radius).run(eps, hazy, output, gain, offset);
  return UNHAZE_OK;
}

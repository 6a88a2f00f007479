// A convolution of a small picture, which reads each pixel where it lies. Tables give its geometry.
#include "layers.h"

namespace unhaze {
namespace {

constexpr int kPanel = UNHAZE_PANEL, kVectors = kPanel / kLanes, kRows = 8 / kVectors;
constexpr int kAhead = 1024;  // weights, which a large frame has pushed out of the caches

int64_t panels_of(int64_t outputs) { return (outputs + kPanel - 1) / kPanel; }

class Convolution {
 public:
  Convolution(Arena& arena, const unhaze_convolution& layer)
      : layer_(layer),
        rows_(layer.sources.count / layer.taps),
        parts_(layer.targets.count / rows_),
        zeros_(arena.take(layer.inputs)) {}

  void run(const float* picture, float* output) const {
    std::fill_n(zeros_, layer_.inputs, 0.f);
    const float* panel = static_cast<const float*>(layer_.panels.data);
    for (int64_t part = 0; part < parts_; ++part) {
      for (int64_t c = 0; c < layer_.outputs; c += kPanel, panel += layer_.taps * layer_.inputs * kPanel) {
        for (int64_t first = 0; first < rows_; first += kRows)
          put(output, products(picture, panel, first), first, part, c);
      }
    }
  }

 private:
  using Tile = std::array<std::array<Floats, kVectors>, kRows>;

  // Rows past the last repeat it.
  UNHAZE_INLINE Tile products(const float* picture, const float* panel, int64_t first) const {
    const int64_t taps = layer_.taps, inputs = layer_.inputs;
    Tile sums;
    for (auto& row : sums) row.fill(0.f);
    for (int64_t tap = 0; tap < taps; ++tap) {
      const float* pixels[kRows];
      int32_t all = -1;
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        const int32_t source = entry(layer_.sources, std::min(first + r, rows_ - 1) * taps + tap);
        pixels[r] = source < 0 ? zeros_ : picture + source * inputs;
        all &= source;
      }
      if (all < 0) continue;
      const float* weights = panel + tap * inputs * kPanel;
      for (int64_t k = 0; k < inputs; ++k, weights += kPanel) {
        __builtin_prefetch(weights + kAhead);
#pragma unroll
        for (int r = 0; r < kRows; ++r) {
#pragma unroll
          for (int v = 0; v < kVectors; ++v)
            sums[r][v] = xsimd::fma(Floats(pixels[r][k]), load(weights + v * kLanes), sums[r][v]);
        }
      }
    }
    return sums;
  }

  UNHAZE_INLINE void put(float* output, const Tile& sums, int64_t first, int64_t part, int64_t c) const {
    const int count = std::min<int64_t>(kPanel, layer_.outputs - c);
    // Unrolled, so that the sums can stay in registers.
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      if (first + r == rows_) break;
      const int64_t place = entry(layer_.targets, (first + r) * parts_ + part) * layer_.outputs + c;
      const float* bias = static_cast<const float*>(layer_.bias.data) + place;
#pragma unroll
      for (int v = 0; v < kVectors; ++v) {
        const int x = v * kLanes;
        if (x + kLanes <= count)
          store(output + place + x, sums[r][v] + load(bias + x));
        else
          put_some(output + place + x, sums[r][v], bias + x, count - x);
      }
    }
  }

  __attribute__((noinline)) static void put_some(float* output, Floats sums, const float* bias, int count) {
    float lanes[kLanes];
    store(lanes, sums);
    for (int i = 0; i < count; ++i) output[i] = lanes[i] + bias[i];
  }

  static int32_t entry(unhaze_array table, int64_t i) { return static_cast<const int32_t*>(table.data)[i]; }

  const unhaze_convolution layer_;
  int64_t rows_, parts_;
  float* zeros_;  // a pixel of them
};

bool lies_within(unhaze_array table, int64_t least, int64_t end) {
  const auto* entries = static_cast<const int32_t*>(table.data);
  int32_t low = *entries, high = low;
  for (int64_t i = 0; i < table.count; ++i)
    low = std::min(low, entries[i]), high = std::max(high, entries[i]);
  return least <= low && high < end;
}

unhaze_status check(const unhaze_convolution* layer) {
  UNHAZE_TRY(check_pointers({layer}));
  const auto& [pixels, taps, inputs, outputs, sources, targets, panels, bias] = *layer;
  UNHAZE_TRY(check_pointers({sources.data, targets.data, panels.data, bias.data}));
  UNHAZE_TRY(check_size(pixels, taps));
  UNHAZE_TRY(check_size(inputs, outputs));
  const int64_t rows = sources.count / taps;
  const bool fits = rows > 0 && sources.count % taps == 0 && targets.count >= rows &&
                    targets.count % rows == 0 && bias.count == targets.count * outputs &&
                    panels.count == targets.count / rows * panels_of(outputs) * taps * inputs * kPanel &&
                    lies_within(sources, -1, pixels) && lies_within(targets, 0, targets.count);
  return fits ? UNHAZE_OK : fail(UNHAZE_BAD_ARGUMENT, "the convolution's tables or weights do not fit");
}

}  // namespace
}  // namespace unhaze

using namespace unhaze;

size_t unhaze_cpu_convolve_workspace(const unhaze_convolution* layer) {
  return check(layer) ? 0 : workspace_of<Convolution>(*layer);
}

unhaze_status unhaze_cpu_convolve(const unhaze_convolution* layer, const float* picture, float* output,
                                  void* workspace) {
  UNHAZE_TRY(check(layer));
  UNHAZE_TRY(check_pointers({picture, output, workspace}));
  [[maybe_unused]] const FlushToZero flush;
  Arena arena(workspace);
  Convolution(arena, *layer).run(picture, output);
  return UNHAZE_OK;
}

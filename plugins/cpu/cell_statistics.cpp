// All that a head on cells reads of a picture's pixels, in one pass over its colours and one over its luma.
#include "cell_statistics.h"

namespace unhaze {
namespace {

class CellStatistics {
 public:
  CellStatistics(Arena& arena, int height, int width, int cell)
      : height_(height),
        width_(width),
        cell_(cell),
        pitch_(whole_vectors(width) + kLanes),
        luma_(arena.take(height * pitch_)),
        columns_(arena.take(UNHAZE_CELL_CHANNELS * pitch_)) {}

  void run(const float* shares, const float* picture, float* results) const {
    for (int y = 0; y < height_; ++y) find_luma(shares, picture, y);
    const int rows = height_ / cell_, cells = width_ / cell_;
    for (int row = 0; row < rows; ++row) {
      const int top = row * cell_;
      along_row(0, width_, [&]<bool Whole>(int x, int count) { down<Whole>(picture, top, x, count); });
      const auto each_signal = [&](int statistic, auto combine, float scale) {
        for (int c = statistic * kSignals; c < (statistic + 1) * kSignals; ++c)
          across(columns_ + c * pitch_, results + (int64_t(c) * rows + row) * cells, combine, scale);
      };
      each_signal(kMean, [](float a, float b) { return a + b; }, 1.f / float(cell_ * cell_));
      each_signal(kLeast, [](float a, float b) { return std::min(a, b); }, 1);
      each_signal(kGreatest, [](float a, float b) { return std::max(a, b); }, 1);
    }
  }

 private:
  template <bool Whole>
  UNHAZE_INLINE std::array<Floats, 3> colours(const float* picture, int y, int x, int count) const {
    const auto plane = [&](int64_t c) {
      const float* row = picture + (c * height_ + y) * width_;
      return read<float, Whole, Floats>(reinterpret_cast<const uint8_t*>(row), x, count);
    };
    return {plane(0), plane(1), plane(2)};
  }

  // The border is repeated, all round.
  float* luma_row(int y) const { return luma_ + std::clamp(y, 0, height_ - 1) * pitch_ + 1; }

  void find_luma(const float* shares, const float* picture, int y) const {
    float* const row = luma_row(y);
    along_row(0, width_, [&]<bool Whole>(int x, int count) {
      const auto [red, green, blue] = colours<Whole>(picture, y, x, count);
      store(row + x, red * shares[0] + green * shares[1] + blue * shares[2]);
    });
    row[-1] = row[0];
    row[width_] = row[width_ - 1];
  }

  // Each column's statistics over a row of cells.
  template <bool Whole>
  UNHAZE_INLINE void down(const float* picture, int top, int x, int count) const {
    const auto three = [&](int y) {
      const float* centre = luma_row(y) + x;
      return load(centre - 1) + load(centre) + load(centre + 1);
    };
    Floats found[kStatistics][kSignals], above = three(top - 1), level = three(top);
    for (int i = 0; i < kSignals; ++i)
      found[kMean][i] = 0, found[kLeast][i] = INFINITY, found[kGreatest][i] = -INFINITY;
    for (int y = top; y < top + cell_; ++y) {
      const auto [red, green, blue] = colours<Whole>(picture, y, x, count);
      const Floats luma = load(luma_row(y) + x), below = three(y + 1);
      const Floats detail = xsimd::abs(luma - (above + level + below) * (1.f / 9));
      const Floats signals[kSignals] = {red, green, blue, luma, red - luma, blue - luma, detail};
#pragma unroll
      for (int i = 0; i < kSignals; ++i) {
        found[kMean][i] += signals[i];
        found[kLeast][i] = xsimd::min(found[kLeast][i], signals[i]);
        found[kGreatest][i] = xsimd::max(found[kGreatest][i], signals[i]);
      }
      above = level, level = below;
    }
    for (int c = 0; c < UNHAZE_CELL_CHANNELS; ++c)
      store(columns_ + c * pitch_ + x, found[c / kSignals][c % kSignals]);
  }

  // Neighbours are combined in pairs for as long as a cell has an even number, which the compiler vectorises.
  void across(float* values, float* results, auto combine, float scale) const {
    int each = cell_, count = width_;
    for (; each % 2 == 0; each /= 2) {
      count /= 2;
      for (int x = 0; x < count; x += kLanes) {
        float pairs[2 * kLanes];
        std::memcpy(pairs, values + 2 * x, sizeof pairs);
        for (int i = 0; i < kLanes; ++i) values[x + i] = combine(pairs[2 * i], pairs[2 * i + 1]);
      }
    }
    for (const float* first = values; first != values + count; first += each) {
      float result = *first;
      for (int i = 1; i < each; ++i) result = combine(result, first[i]);
      *results++ = result * scale;
    }
  }

  int height_, width_, cell_;
  int64_t pitch_;
  float *luma_, *columns_;
};

unhaze_status check_cells(int64_t height, int64_t width, int64_t cell) {
  UNHAZE_TRY(check_size(height, width));
  return cell < 1 || height % cell || width % cell ? fail(UNHAZE_BAD_ARGUMENT, "the cells are not whole")
                                                   : UNHAZE_OK;
}

}  // namespace
}  // namespace unhaze

using namespace unhaze;

size_t unhaze_cpu_cell_statistics_workspace(int64_t height, int64_t width, int64_t cell) {
  return check_cells(height, width, cell) ? 0 : workspace_of<CellStatistics>(height, width, cell);
}

unhaze_status unhaze_cpu_cell_statistics(int64_t height, int64_t width, int64_t cell, const float* shares,
                                         const float* picture, float* statistics, void* workspace) {
  UNHAZE_TRY(check_cells(height, width, cell));
  UNHAZE_TRY(check_pointers({shares, picture, statistics, workspace}));
  Arena arena(workspace);
  CellStatistics(arena, height, width, cell).run(shares, picture, statistics);
  return UNHAZE_OK;
}

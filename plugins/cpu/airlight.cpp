// `Summary` and `Head` of unhaze/model/airlight.py, from the statistics of a picture's cells.
#include "cell_statistics.h"
#include "layers.h"

namespace unhaze {
namespace {

// A vector of cells, in arrays of planes.
template <bool Whole>
struct Cells {
  int64_t plane;
  int first, count;

  UNHAZE_INLINE Floats get(const float* planes, int index) const {
    return read<float, Whole, Floats>(reinterpret_cast<const uint8_t*>(planes + index * plane), first, count);
  }
  UNHAZE_INLINE void set(float* planes, int index, Floats values) const {
    write<float, Whole>(reinterpret_cast<uint8_t*>(planes + index * plane), first, count, values);
  }
  UNHAZE_INLINE Floats range(const float* statistics, int signal) const {
    return get(statistics, channel(kGreatest, signal)) - get(statistics, channel(kLeast, signal));
  }
  // `others` in the lanes past the last cell.
  UNHAZE_INLINE Floats own(Floats values, float others) const {
    return Whole ? values : xsimd::select(lane_numbers() < float(count), values, Floats(others));
  }
};

struct Grid {
  const int rows, columns, cells = rows * columns;

  void each(auto step) const {
    along_row(0, cells, [&]<bool Whole>(int first, int count) { step(Cells<Whole>{cells, first, count}); });
  }
};

class Summary : Grid {
 public:
  Summary(Arena& arena, int rows, int columns)
      : Grid{rows, columns}, darkest_(arena.take(cells)), around_(arena.take(cells)) {}

  void run(const float* statistics, const float*, float* summary) const {
    const auto level = [](Floats value) { return 4.f * (value - 0.5f); };
    Floats least(INFINITY), greatest(-INFINITY);
    each([&](auto at) {
      Floats darkest(INFINITY);
      for (int c = 0; c < 3; ++c) {
        const Floats low = at.get(statistics, channel(kLeast, c));
        const Floats high = at.get(statistics, channel(kGreatest, c));
        at.set(summary, c, level(at.get(statistics, channel(kMean, c))));
        at.set(summary, 3 + c, level(low));
        at.set(summary, 6 + c, level(high - low + 0.3f));
        darkest = xsimd::min(darkest, low);
        greatest = xsimd::max(greatest, at.own(high, -INFINITY));
      }
      at.set(darkest_, 0, darkest);
      least = xsimd::min(least, at.own(darkest, INFINITY));
    });
    find_darkest_around();
    const float extremes[] = {xsimd::reduce_min(least), xsimd::reduce_max(greatest)};
    each([&](auto at) {
      at.set(summary, 9, level(at.get(around_, 0) + 0.2f));
      for (int i = 0; i < 2; ++i) at.set(summary, 10 + i, level(extremes[i]));
      const Floats details[] = {2.f * at.get(statistics, channel(kMean, kDetail)),
                                at.get(statistics, channel(kGreatest, kDetail)),
                                0.5f * at.range(statistics, kLuma),
                                0.5f * (at.range(statistics, kRedness) + at.range(statistics, kBlueness))};
      for (int i = 0; i < 4; ++i) at.set(summary, 12 + i, 0.7f * xsimd::log(details[i] + 0.002f) + 3.f);
    });
  }

 private:
  void find_darkest_around() const {
    for (int y = 0; y < rows; ++y) {
      const auto down = [&](int x) {
        const auto cell = [&](int row) { return darkest_[std::clamp(row, 0, rows - 1) * columns + x]; };
        return std::min({cell(y - 1), cell(y), cell(y + 1)});
      };
      float left = down(0), middle = left;
      for (int x = 0; x < columns; ++x) {
        const float right = down(std::min(x + 1, columns - 1));
        around_[y * columns + x] = std::min({left, middle, right});
        left = middle, middle = right;
      }
    }
  }

  float *darkest_, *around_;
};

class Head : Grid {
 public:
  Head(Arena& arena, int rows, int columns)
      : Grid{rows, columns},
        sums_(arena.take((kWeights + 1) * int64_t(cells))),
        spread_down_(make_matrix(arena, rows, columns)),
        spread_(make_matrix(arena, rows, columns)),
        down_(make_matrix(arena, rows, rows)),
        across_(make_matrix(arena, columns, columns)) {}

  void run(const float* statistics, const float* outputs, float* maps) const {
    gather_light(statistics, outputs);
    const auto overall = [&](int output) {
      Floats sum(0.f);
      each([&](auto at) { sum += at.own(at.get(outputs, output), 0); });
      return xsimd::reduce_add(sum) / float(cells);
    };
    const float shift = 0.4f * std::tanh(overall(kShift));
    const Floats tinted = sigmoid(3 * overall(kTinted) + 2);
    Floats gains(0.f);
    each([&](auto at) {
      const Floats lifted = positive(at.get(outputs, kVeil));
      const Floats veil = xsimd::exp(xsimd::select(lifted > 2.4f, Floats(2.4f), lifted)) - 1.f;
      const Floats detail = 3.f * positive(at.get(outputs, kLocal));
      const Floats colour = (veil + detail) * 1.5f * sigmoid(3.f * at.get(outputs, kColour));
      const Floats pivot = xsimd::tanh(2.f * at.get(outputs, kPivot));
      const auto luma = [&](int statistic) { return at.get(statistics, channel(statistic, kLuma)); };
      const Floats end = xsimd::select(pivot > 0.f, luma(kGreatest), luma(kLeast));
      const auto light = [&](int signal) { return at.get(sums_, signal) / at.get(sums_, kWeights); };
      const Floats airlight = light(kLuma);
      const Floats offset = -veil * (airlight + shift) - detail * mix(luma(kMean), end, xsimd::abs(pivot));
      at.set(maps, 0, colour);
      for (int c = 0; c < 3; ++c) at.set(maps, 1 + c, offset - colour * (light(c) - airlight) * tinted);
      at.set(maps, 4, veil + detail - colour);
      gains += at.own(veil + detail, 0);
    });
    const float amount = 1 - 1 / (1 + xsimd::reduce_add(gains) / float(cells));
    const Floats constants[] = {0.8f * amount * std::tanh(2 * overall(kTone)),
                                sigmoid(4 * overall(kHaze) - 1)};
    each([&](auto at) {
      for (int i = 0; i < 2; ++i) at.set(maps, 5 + i, constants[i]);
    });
  }

 private:
  enum { kVeil, kLocal, kColour, kTrust, kPivot, kShift, kTinted, kTone, kHaze };  // the U-Net's outputs
  static constexpr int kWeights = kLuma + 1;  // the plane of `sums_` after those of R, G, B and luma

  static UNHAZE_INLINE Floats positive(Floats x) { return 0.5f * (x + xsimd::sqrt(x * x + 0.005f)); }

  static void find_nearness(Matrix nearness) {
    for (int64_t i = 0; i < nearness.rows; ++i) {
      for (int64_t j = 0; j < nearness.columns; j += kLanes) {
        const Floats distance = (lane_numbers() + float(j - i)) / (0.25f * float(nearness.rows));
        store(nearness[i] + j, xsimd::exp(-0.5f * distance * distance));
      }
    }
  }

  void gather_light(const float* statistics, const float* outputs) const {
    Floats largest(-INFINITY), total(0.f);
    each([&](auto at) {
      const Floats logit = 4.f * at.get(outputs, kTrust) + 8.f * at.get(statistics, channel(kLeast, kLuma)) -
                           20.f * at.range(statistics, kLuma);
      at.set(sums_, kWeights, logit);
      largest = xsimd::max(largest, at.own(logit, -INFINITY));
    });
    each([&, most = xsimd::reduce_max(largest)](auto at) {
      const Floats weight = xsimd::exp(at.get(sums_, kWeights) - most);
      at.set(sums_, kWeights, weight);
      total += at.own(weight, 0);
    });
    each([&, scale = 1 / xsimd::reduce_add(total)](auto at) {
      const Floats weight = at.get(sums_, kWeights) * scale + 1e-7f;
      at.set(sums_, kWeights, weight);
      for (int i = 0; i < kWeights; ++i) at.set(sums_, i, weight * at.get(statistics, channel(kMean, i)));
    });
    find_nearness(down_);
    find_nearness(across_);
    const Layers layers({}, nullptr);
    for (int64_t i = 0; i <= kWeights; ++i) {
      const Matrix plane = as_matrix(sums_ + i * cells, rows, columns);
      layers.copy(spread_, plane);
      layers.multiply(spread_down_, down_, spread_);
      layers.multiply(spread_, spread_down_, across_);
      layers.copy(plane, spread_);
    }
  }

  float* sums_;
  Matrix spread_down_, spread_, down_, across_;
};

template <typename Kernel>
unhaze_status run(int64_t rows, int64_t columns, const float* statistics, const float* outputs,
                  float* results, void* workspace) {
  UNHAZE_TRY(check_size(rows, columns));
  UNHAZE_TRY(check_pointers({statistics, results, workspace}));
  [[maybe_unused]] const FlushToZero flush;
  Arena arena(workspace);
  Kernel(arena, rows, columns).run(statistics, outputs, results);
  return UNHAZE_OK;
}

}  // namespace
}  // namespace unhaze

using namespace unhaze;

size_t unhaze_cpu_airlight_summary_workspace(int64_t rows, int64_t columns) {
  return check_size(rows, columns) ? 0 : workspace_of<Summary>(rows, columns);
}

unhaze_status unhaze_cpu_airlight_summary(int64_t rows, int64_t columns, const float* statistics,
                                          float* summary, void* workspace) {
  return run<Summary>(rows, columns, statistics, nullptr, summary, workspace);
}

size_t unhaze_cpu_airlight_head_workspace(int64_t rows, int64_t columns) {
  return check_size(rows, columns) ? 0 : workspace_of<Head>(rows, columns);
}

unhaze_status unhaze_cpu_airlight_head(int64_t rows, int64_t columns, const float* statistics,
                                       const float* outputs, float* maps, void* workspace) {
  UNHAZE_TRY(check_pointers({outputs}));
  return run<Head>(rows, columns, statistics, outputs, maps, workspace);
}

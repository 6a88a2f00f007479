// `ShiftMix`, which starts both halves of a Fourier-RWKV block.
#pragma once

#include "layers.h"

namespace unhaze {

template <int Branches>
class ShiftMix : public Module {
 public:
  explicit ShiftMix(const Module& base) : Module(base) {}

  void run(const Layers& layers, Matrix x) const {
    layers.normalise(normal_, x, norm_);
    layers.filter(work_, normal_, context_);
    layers.fill(work_, [work = work_](int64_t p, int64_t c) {
      const Floats value = load(work[p] + c);
      return 0.5f * value * (1.f + xsimd::erf(value * float(M_SQRT1_2)));
    });
    layers.multiply(offsets_, work_, project_, project_bias_);
    layers.multiply(gates_, normal_, gate_, gate_bias_);
    layers.fill(offsets_, [offsets = offsets_, gates = gates_](int64_t p, int64_t c) {
      static constexpr float kFixed[8 + kLanes] = {0, 0, -1, 1, -1, 1, 0, 0};
      return load(offsets[p] + c) * sigmoid(load(gates[p] + c)) + load(kFixed + c);
    });
    layers.share(layers.height, 64 * layers.width * x.columns, [&](int64_t begin, int64_t end) {
      for (int64_t y = begin; y < end; ++y) sample_row(y, layers.height, layers.width);
    });
  }

  // out = a branch's blend of the shifted and unshifted features, times `weights`.
  void project(const Layers& layers, Matrix out, int branch, Matrix weights) const {
    layers.fill(work_, [shifted = shifted_, normal = normal_, keep = keep_[branch]](int64_t p, int64_t c) {
      return mix(load(shifted[p] + c), load(normal[p] + c), load(keep + c));
    });
    layers.multiply(out, work_, weights);
  }

 private:
  struct Place {
    int64_t first, step;
    float share;

    // NaN goes to 0.
    Place(float wanted, int64_t size) {
      const float place = std::min(wanted > 0 ? wanted : 0, float(size - 1));
      first = int64_t(place);
      step = first + 1 < size;
      share = place - float(first);
    }
  };

  void sample_row(int64_t y, int64_t height, int64_t width) const {
    const Matrix in = normal_, out = shifted_, offsets = offsets_;
    for (int64_t x = 0, p = y * width; x < width; ++x, ++p) {
      for (int quarter = 0; quarter < 4; ++quarter) {
        const Place across(float(x) + offsets[p][quarter], width),
            down(float(y) + offsets[p][4 + quarter], height);
        const float *upper = in[down.first * width + across.first],
                    *lower = upper + down.step * width * in.pitch;
        const auto between = [&](const float* left) {
          return mix(load(left), load(left + across.step * in.pitch), across.share);
        };
        for (int64_t c = in.columns * quarter / 4; c < in.columns * (quarter + 1) / 4; c += kLanes) {
          store(out[p] + c, mix(between(upper + c), between(lower + c), down.share));
        }
      }
    }
  }

  Norm norm_{weights, channels};
  Depthwise context_{weights, channels};
  const float *project_bias_ = weights.vector(8), *gate_bias_ = weights.vector(8);
  Matrix keep_ = weights.vectors(Branches, channels);
  Matrix project_ = weights.matrix(channels, 8), gate_ = weights.matrix(channels, 8);
  Matrix normal_ = picture(channels), work_ = picture(channels), offsets_ = picture(8), gates_ = picture(8);
  Matrix shifted_ = make_joined(arena, pixels, channels);
};

}  // namespace unhaze

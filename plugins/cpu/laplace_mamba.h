// The modules of Laplace-Mamba.
#pragma once

#include "layers.h"

namespace unhaze {

class FeedForward : public Module {
 public:
  explicit FeedForward(const Module& base) : Module(base) {}

  void run(const Layers& layers, Matrix x, int64_t) const {
    layers.normalise(x, x, norm_);
    layers.multiply(expanded_, x, expand_, bias_);
    layers.filter(halves_, expanded_, local_);
    const Matrix gated = expanded_.part(0, x.columns);
    layers.fill(gated, [halves = halves_, second = x.columns](int64_t p, int64_t c) {
      return load(halves[p] + c) * load(halves[p] + second + c);
    });
    layers.filter(x, gated, output_);
  }

 private:
  Norm norm_{weights, channels};
  const float* bias_ = weights.vector(2 * channels);
  Matrix expand_ = weights.matrix(channels, 2 * channels);
  Depthwise local_{weights, 2 * channels}, output_{weights, channels};
  Matrix expanded_ = picture(2 * channels), halves_ = picture(2 * channels);
};

class StateSpace : public Module {
 public:
  explicit StateSpace(const Module& base) : Module(base) {}

  static bool fits(const unhaze_module& module) { return 1 <= module.states && module.states <= kMaxStates; }

  void run(const Layers& layers, Matrix x, int64_t) const {
    layers.normalise(x, x, norm_);
    layers.multiply(sums_, x, expand_, biases_[0]);
    layers.filter(signal_, sums_, local_);
    layers.fill(signal_, [signal = signal_](int64_t p, int64_t c) { return silu(load(signal[p] + c)); });
    layers.multiply(selected_, signal_, select_);

    layers.fill(sums_, [](int64_t, int64_t) { return Floats(0.f); });
    for (int direction = 0; direction < kDirections; ++direction) {
      layers.multiply(steps_, selected_.part(direction * padded_rank_, rank_),
                      as_matrix(to_steps_[direction * rank_], rank_, inner_), step_bias_[direction]);
      layers.fill(steps_, [steps = steps_](int64_t p, int64_t c) {  // softplus
        const Floats value = load(steps[p] + c);
        return xsimd::max(value, Floats(0.f)) + xsimd::log1p(xsimd::exp(-xsimd::abs(value)));
      });
      layers.share(sums_.pitch / kLanes, 32 * kLanes * states_ * x.rows, [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) scan(layers, direction, i * kLanes);
      });
    }

    layers.normalise(sums_, sums_, inner_norm_);
    layers.multiply(steps_, x, to_gate_, biases_[1]);
    layers.fill(sums_, [y = sums_, gate = steps_](int64_t p, int64_t c) {
      return load(y[p] + c) * silu(load(gate[p] + c));
    });
    layers.multiply(x, sums_, to_output_);
  }

 private:
  static constexpr int kDirections = 4, kMaxStates = 16;

  // Adds one direction's result, for one vector of channels, to `sums_`.
  void scan(const Layers& layers, int direction, int64_t c) const {
    Floats rates[kMaxStates], state[kMaxStates];
    for (int n = 0; n < states_; ++n) {
      float lanes[kLanes];
      for (int i = 0; i < kLanes; ++i) lanes[i] = rates_[direction * inner_ + std::min(c + i, inner_ - 1)][n];
      rates[n] = load(lanes);
      state[n] = Floats(0.f);
    }
    const bool by_columns = direction >= 2, backwards = direction % 2;
    const int64_t lines = by_columns ? layers.width : layers.height, length = layers.pixels / lines;
    for (int64_t line = 0; line < lines; ++line) {
      for (int64_t i = 0; i < length; ++i) {
        const int64_t forwards = by_columns ? i * lines + line : line * length + i;
        const int64_t p = backwards ? layers.pixels - 1 - forwards : forwards;
        const float *in = selected_[p] + kDirections * padded_rank_ + direction * states_,
                    *out = in + kDirections * states_;
        const Floats step = load(steps_[p] + c), x = load(signal_[p] + c), drive = step * x;
        Floats y = xsimd::fma(x, load(skip_[direction] + c), load(sums_[p] + c));
        for (int n = 0; n < states_; ++n) {
          state[n] = xsimd::fma(xsimd::exp(step * rates[n]), state[n], drive * in[n]);
          y = xsimd::fma(state[n], Floats(out[n]), y);
        }
        store(sums_[p] + c, y);
      }
    }
  }

  int64_t states_ = module.states, inner_ = 2 * channels;
  int64_t rank_ = (channels + 15) / 16, padded_rank_ = (rank_ + 7) / 8 * 8;
  Norm norm_{weights, channels};
  Matrix biases_ = weights.vectors(2, inner_);
  Matrix expand_ = weights.matrix(channels, inner_), to_gate_ = weights.matrix(channels, inner_);
  Depthwise local_{weights, inner_};
  Matrix select_ = weights.matrix(inner_, kDirections*(padded_rank_ + 2 * states_));
  Matrix to_steps_ = weights.matrix(kDirections * rank_, inner_);
  Matrix rates_ = weights.vectors(kDirections * inner_, states_);
  Matrix skip_ = weights.vectors(kDirections, inner_), step_bias_ = weights.vectors(kDirections, inner_);
  Norm inner_norm_{weights, inner_};
  Matrix to_output_ = weights.matrix(inner_, channels);
  Matrix signal_ = picture(inner_), steps_ = picture(inner_), sums_ = picture(inner_);
  Matrix selected_ = picture(select_.columns);
};

}  // namespace unhaze

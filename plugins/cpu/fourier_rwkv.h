// The modules of Fourier-RWKV.
#pragma once

#include "shift_mix.h"
#include "spectrum.h"

namespace unhaze {

class FourierMix : public Module {
 public:
  explicit FourierMix(const Module& base) : Module(base) {}

  static bool fits(const unhaze_module& module) {
    const auto [x, decay, bonus, order] = module.inputs;
    const int64_t bins = module.height * (module.width / 2 + 1);
    const auto* rows = static_cast<const int32_t*>(order.data);
    return decay.data && bonus.data && rows && decay.count == 2 * module.channels &&
           bonus.count == decay.count && order.count == bins &&
           std::all_of(rows, rows + bins, [&](int32_t row) { return 0 <= row && row < bins; });
  }

  // Each module replaces the picture `x`, the one at `index` in the batch, with its result.
  void run(const Layers& layers, Matrix x, int64_t index) const {
    if (!index) spectrum_.prepare();
    shift_.run(layers, x);
    shift_.project(layers, first_, 0, to_key_);
    spectrum_.forward(layers, keys_, first_);
    shift_.project(layers, first_, 1, to_value_);
    spectrum_.forward(layers, values_, first_);

    layers.copy(rates_, decay_);
    layers.copy(as_matrix(rates_[1], 1, bonus_.columns), bonus_);
    layers.share(keys_.pitch / kLanes, 64 * kLanes * keys_.rows, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) bi_wkv(i * kLanes);
    });
    layers.normalise(sums_, sums_, norm_);
    layers.multiply(totals_, values_, to_gate_);
    layers.fill(sums_, [y = sums_, gate = totals_](int64_t p, int64_t c) {
      return load(y[p] + c) * sigmoid(load(gate[p] + c));
    });

    spectrum_.inverse(layers, first_, sums_);
    shift_.project(layers, second_, 2, to_receptance_);
    layers.fill(first_,
                [a = first_, b = second_](int64_t p, int64_t c) { return load(a[p] + c) * load(b[p] + c); });
    layers.multiply(second_, first_, to_output_);
    layers.fill(x,
                [x, change = second_](int64_t p, int64_t c) { return load(x[p] + c) + load(change[p] + c); });
  }

 private:
  Matrix by_bin() const { return make_matrix(arena, spectrum_.bins(), 2 * channels); }

  // Of one vector of channels, into `sums_`: a running sum forwards, and then one backwards.
  void bi_wkv(int64_t c) const {
    const Matrix keys = keys_.part(c, kLanes), values = values_.part(c, kLanes);
    const Matrix sums = sums_.part(c, kLanes), totals = totals_.part(c, kLanes);
    // exp(-decay) is so near 1 that rounding it would add up over a long sequence.
    const Floats change = xsimd::expm1(-load(rates_[0] + c)), own = xsimd::exp(load(rates_[1] + c));
    Floats largest = load(keys[0]), sum(0.f), total(0.f);
    for (int64_t t = 1; t < keys.rows; ++t) largest = xsimd::max(largest, load(keys[t]));
    const auto advance = [&](Floats weight, Floats value) {
      sum += xsimd::fma(sum, change, weight * value);
      total += xsimd::fma(total, change, weight);
    };
    for (int64_t t = 0; t < keys.rows; ++t) {
      const int64_t row = order_[t];
      const Floats weight = xsimd::exp(load(keys[row]) - largest), value = load(values[row]);
      store(keys[row], weight);
      store(sums[row], xsimd::fma(own * weight, value, sum));
      store(totals[row], xsimd::fma(own, weight, total));
      advance(weight, value);
    }
    sum = total = Floats(0.f);
    for (int64_t t = keys.rows - 1; t >= 0; --t) {
      const int64_t row = order_[t];
      store(sums[row], (load(sums[row]) + sum) / (load(totals[row]) + total));
      advance(load(keys[row]), load(values[row]));
    }
  }

  ShiftMix<3> shift_{*this};
  Matrix to_key_ = weights.matrix(channels, channels), to_value_ = weights.matrix(channels, channels);
  Matrix to_receptance_ = weights.matrix(channels, channels);
  Norm norm_{weights, 2 * channels};
  Matrix to_gate_ = weights.matrix(2 * channels, 2 * channels);
  Matrix to_output_ = weights.matrix(channels, channels);
  Matrix decay_ = as_matrix(module.inputs[1].data, 1, 2 * channels);
  Matrix bonus_ = as_matrix(module.inputs[2].data, 1, 2 * channels);
  const int32_t* order_ = static_cast<const int32_t*>(module.inputs[3].data);
  Spectrum spectrum_{arena, module.height, module.width, channels};
  Matrix first_ = picture(channels), second_ = picture(channels),
         rates_ = make_matrix(arena, 2, 2 * channels);
  Matrix keys_ = by_bin(), values_ = by_bin(), sums_ = by_bin(), totals_ = by_bin();
};

class ChannelMix : public Module {
 public:
  explicit ChannelMix(const Module& base) : Module(base) {}

  void run(const Layers& layers, Matrix x, int64_t) const {
    shift_.run(layers, x);
    shift_.project(layers, hidden_, 0, to_key_);
    layers.fill(hidden_, [hidden = hidden_](int64_t p, int64_t c) {
      const Floats value = load(hidden[p] + c);
      return xsimd::select(value < 0.f, Floats(0.f), value * value);
    });
    layers.normalise(hidden_, hidden_, norm_);
    layers.multiply(value_, hidden_, to_value_);
    shift_.project(layers, receptance_, 1, to_receptance_);
    layers.fill(x, [x, value = value_, gate = receptance_](int64_t p, int64_t c) {
      return xsimd::fma(sigmoid(load(gate[p] + c)), load(value[p] + c), load(x[p] + c));
    });
  }

 private:
  ShiftMix<2> shift_{*this};
  Norm norm_{weights, 4 * channels};
  Matrix to_key_ = weights.matrix(channels, 4 * channels), to_value_ = weights.matrix(4 * channels, channels);
  Matrix to_receptance_ = weights.matrix(channels, channels);
  Matrix hidden_ = picture(4 * channels), value_ = picture(channels), receptance_ = picture(channels);
};

class SemanticBridge : public Module {
 public:
  explicit SemanticBridge(const Module& base) : Module(base) {}

  static bool fits(const unhaze_module& module) {
    return module.inputs[1].data && module.inputs[1].count == module.inputs[0].count;
  }

  void run(const Layers& layers, Matrix x, int64_t index) const {
    const Matrix decoded = as_matrix(all_decoded_ + index * x.rows * channels, x.rows, channels);
    layers.copy(both_, decoded);
    average(means_[0], x, layers.width);
    average(means_[1], both_.part(0, channels), layers.width);
    // The similarity is the outer product of the means, so one product serves every channel.
    layers.multiply(logits_, as_matrix(means_[1], 1, channels), to_taps_);
    for (int scale = 0, first = 0, side = 3; scale < 3; ++scale, first += side * side, side += 2) {
      softmax_taps(first, first + side * side);
      layers.filter(scales_.part(scale * channels, channels), x, side,
                    {taps_[first], side * side, channels, taps_.pitch});
    }

    layers.filter(smoothed_, scales_, context_);
    layers.multiply(choice_, smoothed_, to_choice_);
    layers.fill(choice_, [choice = choice_](int64_t p, int64_t) {
      return xsimd::exp(load(choice[p]) - std::max({choice[p][0], choice[p][1], choice[p][2]}));
    });
    layers.fill(both_.part(0, channels), [&](int64_t p, int64_t c) {
      const float *shares = choice_[p], *scale = scales_[p] + c;
      const Floats sum = load(scale) * shares[0] + load(scale + channels) * shares[1] +
                         load(scale + 2 * channels) * shares[2];
      const Floats semantic = sum * (1 / (shares[0] + shares[1] + shares[2]));
      return load(x[p] + c) * load(gains_[0] + c) + semantic * load(gains_[1] + c) +
             load(means_[0] + c) * load(gains_[2] + c);
    });
    layers.copy(both_.part(channels, channels), decoded);
    layers.multiply(x, both_, merge_);
  }

 private:
  static constexpr int kTaps = 3 * 3 + 5 * 5 + 7 * 7;

  // Row by row, so that a large picture's sum keeps its small terms.
  static void average(float* mean, Matrix x, int64_t width) {
    for (int64_t c = 0; c < x.columns; c += kLanes) {
      Floats total(0.f);
      for (int64_t first = 0; first < x.rows; first += width) {
        Floats sum(0.f);
        for (int64_t p = first; p < first + width; ++p) sum += load(x[p] + c);
        total += sum;
      }
      store(mean + c, total / float(x.rows));
    }
  }

  void softmax_taps(int first, int last) const {
    const auto [least, most] = std::minmax_element(logits_[0] + first, logits_[0] + last);
    for (int64_t c = 0; c < taps_.columns; c += kLanes) {
      const Floats mean = load(means_[0] + c), largest = xsimd::max(mean * *least, mean * *most);
      Floats total(0.f);
      for (int tap = first; tap < last; ++tap) {
        const Floats weight = xsimd::exp(mean * logits_[0][tap] - largest);
        store(taps_[tap] + c, weight);
        total += weight;
      }
      for (int tap = first; tap < last; ++tap) store(taps_[tap] + c, load(taps_[tap] + c) / total);
    }
  }

  Matrix to_taps_ = weights.vectors(channels, kTaps);
  Depthwise context_{weights, 3 * channels};
  Matrix gains_ = weights.vectors(3, channels);
  Matrix to_choice_ = weights.matrix(3 * channels, 3), merge_ = weights.matrix(2 * channels, channels);
  const float* all_decoded_ = static_cast<const float*>(module.inputs[1].data);
  Matrix means_ = make_matrix(arena, 2, channels), logits_ = make_matrix(arena, 1, kTaps);
  Matrix taps_ = make_matrix(arena, kTaps, channels), scales_ = make_joined(arena, pixels, 3 * channels);
  Matrix smoothed_ = picture(3 * channels), choice_ = picture(3);
  Matrix both_ = make_joined(arena, pixels, 2 * channels);
};

}  // namespace unhaze

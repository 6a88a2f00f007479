// The gradient of the selective scan.
//
// A warp takes 32 channels of a chunk and goes through its stretches last to first. For one state at a time,
// it replays the stretch from the recorded start with every step in registers, then walks the gradient back.
#include "scan.cuh"
#include "unhaze_gradients.h"

namespace unhaze::scan {
namespace {

struct Memory {
  Memory(void* base, const Shape& shape) : workspace(base) {
    starts = workspace.take<float>(shape.chunk_floats());
    ends = workspace.take<float>(shape.chunk_floats());
    stretches = workspace.take<float>(shape.chunk_floats() * (shape.chunk_steps / kStretch));
  }

  Workspace workspace;
  float *starts, *ends, *stretches;
};

template <typename T>
struct Gradients {
  float* x;
  T* delta;
  float *a, *b, *c, *d, *delta_bias;
};

struct Shared {
  // [state][lane]: each thread's own, here because registers cannot be indexed by a loop's counter.
  float a[kMaxStates][kWarp], grad_a[kMaxStates][kWarp], start[kMaxStates][kWarp],
      grad_state[kMaxStates][kWarp];
  // [state][step], padded against bank conflicts.
  alignas(kVectorBytes) float b[kMaxStates][kStretch + 4], c[kMaxStates][kStretch + 4];
  float grad_b[kMaxStates][kStretch + 2], grad_c[kMaxStates][kStretch + 2];
};

// Returns the warp's sum of values[lane % N]. Each round halves the values that a lane has left.
template <int N>
__device__ __forceinline__ float sum_over_warp(const Vector<float, N>& values) {
  if constexpr (N == 1) {
    return values[0] + __shfl_xor_sync(kFullWarp, values[0], kStretch);
  } else {
    const bool upper = threadIdx.x & (N / 2);
    Vector<float, N / 2> sums;
#pragma unroll
    for (int i = 0; i < N / 2; ++i) {
      const float low = values[i], high = values[i + N / 2];
      sums[i] = (upper ? high : low) + __shfl_xor_sync(kFullWarp, upper ? low : high, N / 2);
    }
    return sum_over_warp(sums);
  }
}

// The grid is (chunks, channels, directions of all pictures).
template <typename T>
__global__ void __launch_bounds__(kWarp, 12)
    scan_gradient(const __grid_constant__ Shape shape, Inputs<T> in, const T* __restrict__ grad_output,
                  Memory memory, Gradients<T> grad) {
  static_assert(2 * kStretch == kWarp);
  const Chunk chunk(shape, blockIdx.z / shape.directions, blockIdx.z % shape.directions, blockIdx.x);
  const int lane = threadIdx.x, wanted = blockIdx.y * kWarp + lane, channel = min(wanted, shape.channels - 1);
  const bool live = wanted == channel;
  const int parameter = chunk.in_parameters(channel);
  const float bias = in.delta_bias[parameter], skip = in.d[parameter];
  Shared& shared = *shared_memory<Shared>();
  for (int n = 0; n < shape.states; ++n) {
    shared.a[n][lane] = in.a[parameter * shape.states + n];
    shared.grad_a[n][lane] = 0;
    shared.grad_state[n][lane] = live ? memory.ends[chunk.record(channel) + n * shape.channels] : 0.f;
  }

  float grad_skip = 0, grad_bias = 0;
  for (int first = shape.chunk_steps - kStretch; first >= 0; first -= kStretch) {
    if (!chunk.has(first) && !chunk.has(first + kStretch - 1)) continue;
    // A padding step has size zero, and an idle lane no gradient, so neither adds to any sum.
    Vector<float, kStretch> steps, drives, grad_ys, grad_steps{}, grad_drives{};
#pragma unroll
    for (int j = 0; j < kStretch; ++j) {
      const int pixel = chunk.pixel(first + j);
      steps[j] = float(in.delta[chunk.in_directed(pixel, shape.channels, channel)]);
      drives[j] = float(in.x[chunk.in_picture(pixel, channel)]);
      grad_ys[j] = float(grad_output[chunk.in_picture(pixel, channel)]);
    }
    const float* record = memory.stretches + chunk.stretch_record(first, channel);
    const float elapsed = record[shape.states * shape.channels];
#pragma unroll 4
    for (int n = 0; n < shape.states; ++n) {
      const float of_chunk = memory.starts[chunk.record(channel) + n * shape.channels];
      shared.start[n][lane] =
          fmaf(fast_exp(shared.a[n][lane] * elapsed), of_chunk, record[n * shape.channels]);
    }
#pragma unroll 1
    for (int n = lane / kStretch * 4; n < shape.states; n += 8) {
      const int j = lane % kStretch;
      const Vector<float, 4> b = chunk.four(in.b, first + j, n), c = chunk.four(in.c, first + j, n);
#pragma unroll
      for (int i = 0; i < 4; ++i) shared.b[n + i][j] = b[i], shared.c[n + i][j] = c[i];
    }
#pragma unroll
    for (int j = 0; j < kStretch; ++j) {
      steps[j] = chunk.has(first + j) ? softplus(steps[j] + bias) : 0.f;
      grad_ys[j] = live && chunk.has(first + j) ? grad_ys[j] : 0.f;
      drives[j] *= steps[j];
    }
    __syncthreads();

#pragma unroll 1
    for (int n = 0; n < shape.states; ++n) {
      const float a = shared.a[n][lane];
      Vector<float, kStretch> decays, carried, shares;  // carried: what is left of the previous state
      float state = shared.start[n][lane];
#pragma unroll
      for (int j = 0; j < kStretch; ++j) {
        decays[j] = fast_exp2(steps[j] * (a * kLog2E));
        carried[j] = decays[j] * state;
        state = fmaf(drives[j], shared.b[n][j], carried[j]);
        shares[j] = grad_ys[j] * state;
      }
      const float grad_c = sum_over_warp(shares);

      float grad_state = shared.grad_state[n][lane], grad_a = 0;
#pragma unroll
      for (int j = kStretch - 1; j >= 0; --j) {
        grad_state = fmaf(grad_ys[j], shared.c[n][j], grad_state);
        const float grad_exponent = grad_state * carried[j];
        shares[j] = grad_state * drives[j];
        grad_drives[j] = fmaf(grad_state, shared.b[n][j], grad_drives[j]);
        grad_steps[j] = fmaf(grad_exponent, a, grad_steps[j]);
        grad_a = fmaf(grad_exponent, steps[j], grad_a);
        grad_state *= decays[j];
      }
      const float grad_b = sum_over_warp(shares);
      shared.grad_state[n][lane] = grad_state;
      shared.grad_a[n][lane] += grad_a;
      if (lane < kStretch) shared.grad_b[n][lane] = grad_b, shared.grad_c[n][lane] = grad_c;
    }
    __syncthreads();

    // Reading x and delta again, from the cache, is cheaper than holding them through the loop above.
    Vector<float, kStretch> deltas, xs;
#pragma unroll
    for (int j = 0; j < kStretch; ++j) {
      const int pixel = chunk.pixel(first + j);
      deltas[j] = float(in.delta[chunk.in_directed(pixel, shape.channels, channel)]);
      xs[j] = float(in.x[chunk.in_picture(pixel, channel)]);
    }
#pragma unroll
    for (int j = 0; j < kStretch; ++j) {
      if (!live || !chunk.has(first + j)) continue;
      const int pixel = chunk.pixel(first + j);
      const float grad_delta =
          __fdividef(fmaf(grad_drives[j], xs[j], grad_steps[j]), 1.f + fast_exp(-(deltas[j] + bias)));
      grad.delta[chunk.in_directed(pixel, shape.channels, channel)] = T(grad_delta);
      atomicAdd(grad.x + chunk.in_picture(pixel, channel), fmaf(grad_drives[j], steps[j], skip * grad_ys[j]));
      grad_bias += grad_delta;
      grad_skip = fmaf(grad_ys[j], xs[j], grad_skip);
    }
#pragma unroll 1
    for (int j = lane / kMaxStates, n = lane % kMaxStates; j < kStretch; j += kWarp / kMaxStates) {
      if (n >= shape.states || !chunk.has(first + j)) continue;
      const int64_t at = chunk.in_directed(chunk.pixel(first + j), shape.states, n);
      atomicAdd(grad.b + at, shared.grad_b[n][j]);
      atomicAdd(grad.c + at, shared.grad_c[n][j]);
    }
  }
  if (!live) return;
  for (int n = 0; n < shape.states; ++n)
    atomicAdd(grad.a + parameter * shape.states + n, shared.grad_a[n][lane]);
  atomicAdd(grad.d + parameter, grad_skip);
  atomicAdd(grad.delta_bias + parameter, grad_bias);
}

}  // namespace
}  // namespace unhaze::scan

using namespace unhaze;
using namespace unhaze::scan;

size_t unhaze_selective_scan_backward_workspace(unhaze_dtype, int64_t batch, int64_t height, int64_t width,
                                                int64_t channels, int64_t directions, int64_t states) {
  if (check(batch, height, width, channels, directions, states)) return 0;
  return Memory(nullptr, Shape(batch, height, width, channels, directions, states)).workspace.bytes();
}

unhaze_status unhaze_selective_scan_backward(unhaze_dtype dtype, int64_t batch, int64_t height, int64_t width,
                                             int64_t channels, int64_t directions, int64_t states,
                                             const void* x, const void* delta, const float* a, const void* b,
                                             const void* c, const float* d, const float* delta_bias,
                                             const void* grad_output, float* grad_x, void* grad_delta,
                                             float* grad_a, float* grad_b, float* grad_c, float* grad_d,
                                             float* grad_delta_bias, void* workspace, unhaze_stream stream) {
  const Inputs<void> inputs{x, delta, a, b, c, d, delta_bias};
  UNHAZE_TRY(check(batch, height, width, channels, directions, states));
  UNHAZE_TRY(check(dtype, inputs, workspace));
  UNHAZE_TRY(check_pointers({grad_output, grad_delta}, element_bytes(dtype)));
  UNHAZE_TRY(check_pointers({grad_x, grad_a, grad_b, grad_c, grad_d, grad_delta_bias}, sizeof(float)));
  const Shape shape(batch, height, width, channels, directions, states);
  const Memory memory(workspace, shape);
  UNHAZE_TRY(find_starts(dtype, shape, inputs, memory.starts, memory.stretches, stream));
  UNHAZE_TRY(find_end_gradients(dtype, shape, inputs, grad_output, memory.ends, stream));

  const int64_t pixels = batch * height * width, parameters = directions * channels;
  const std::pair<float*, int64_t> sums[] = {{grad_x, pixels * channels},
                                             {grad_b, pixels * directions * states},
                                             {grad_c, pixels * directions * states},
                                             {grad_a, parameters * states},
                                             {grad_d, parameters},
                                             {grad_delta_bias, parameters}};
  for (const auto& [sum, count] : sums) UNHAZE_TRY(fill_with_zeros(sum, count * sizeof(float), stream));
  return with_element_type(dtype, [&](auto zero) {
    using T = decltype(zero);
    const Gradients<T> gradients{grad_x,         static_cast<T*>(grad_delta), grad_a, grad_b, grad_c, grad_d,
                                 grad_delta_bias};
    const dim3 grid(shape.chunks, ceil_div(shape.channels, kWarp), shape.batch * shape.directions);
    return launch(scan_gradient<T>, grid, kWarp, sizeof(Shared), stream, shape, inputs.as<T>(),
                  static_cast<const T*>(grad_output), memory, gradients);
  });
}

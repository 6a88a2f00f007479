// What a fused kernel is made of. A block keeps a tile of pixels, with all their channels, in shared memory,
// and takes it through steps that every thread of the block must enter. The caller puts barriers between
// them.
#pragma once

#include "common.cuh"

namespace unhaze::fused {

constexpr int kThreads = 256;
constexpr int kMinRows = 16;  // of a tile, and of a tensor core's product

using Two = Vector<float, 2>;
using Eight = Vector<float, 8>;

__device__ __forceinline__ int thread_in_block() { return threadIdx.y * blockDim.x + threadIdx.x; }

__device__ __forceinline__ float sigmoid(float x) { return __fdividef(1.f, 1.f + fast_exp(fminf(-x, 80.f))); }
__device__ __forceinline__ float silu(float x) { return x * sigmoid(x); }
__device__ __forceinline__ float gelu(float x) { return 0.5f * x * (1.f + erff(x * 0.70710678f)); }

// function(a[i], b[i], ...) for each i.
template <typename Function, int N, typename... Others>
__device__ __forceinline__ Vector<float, N> map(Function function, const Vector<float, N>& first,
                                                const Others&... others) {
  Vector<float, N> results;
#pragma unroll
  for (int i = 0; i < N; ++i) results[i] = function(first[i], others[i]...);
  return results;
}

template <int N>
__device__ __forceinline__ Vector<float, N> operator+(const Vector<float, N>& a, const Vector<float, N>& b) {
  return map([](float p, float q) { return p + q; }, a, b);
}

template <int N>
__device__ __forceinline__ Vector<float, N> operator*(const Vector<float, N>& a, const Vector<float, N>& b) {
  return map([](float p, float q) { return p * q; }, a, b);
}

template <int N>
__device__ __forceinline__ Vector<float, N> operator*(const Vector<float, N>& a, float factor) {
  return map([=](float p) { return p * factor; }, a);
}

// `rows` is a power of two from kMinRows to kThreads, and `columns` a multiple of 8.
template <typename T>
struct Tile {
  T* start;
  int rows, columns, pitch;

  __device__ __forceinline__ T* at(int row, int column) const { return start + row * pitch + column; }
  __device__ __forceinline__ Tile slice(int first, int count) const {
    return {start + first, rows, count, pitch};
  }
};

// Cuts a block's shared memory into tiles. On the host, over a null pointer, it only measures.
class Scratch {
 public:
  __host__ __device__ Scratch(unsigned char* base, int rows) : base_(base), rows_(rows) {}

  template <typename T>
  __host__ __device__ T* array(int count) {
#ifdef __CUDA_ARCH__
    T* taken = reinterpret_cast<T*>(base_ + used_);  // a test for null would hide that this is shared memory
#else
    T* taken = base_ ? reinterpret_cast<T*>(base_ + used_) : nullptr;
#endif
    used_ += ceil_div(count * int(sizeof(T)), int(kVectorBytes)) * int(kVectorBytes);
    return taken;
  }

  // The pitch is an odd multiple of 16 bytes, so that eight rows in a row start in different banks.
  template <typename T>
  __host__ __device__ Tile<T> tile(int columns) {
    const int pitch = columns | int(kVectorBytes / sizeof(T));
    return {array<T>(rows_ * pitch), rows_, columns, pitch};
  }

  __host__ __device__ int rows() const { return rows_; }
  __host__ __device__ int bytes() const { return used_; }

 private:
  unsigned char* base_;
  int rows_, used_ = 0;
};

// Shares out visit(row, column) for every kStep-th column. Neighbouring threads get neighbouring columns.
template <int kStep, typename Visit>
__device__ __forceinline__ void for_each(int rows, int columns, Visit visit) {
  const int steps = columns / kStep;
  const float inverse = __fdividef(1.f, float(steps));
  for (int i = thread_in_block(); i < rows * steps; i += kThreads) {
    const int row = int((float(i) + 0.5f) * inverse);  // exact for any tile that fits in shared memory
    visit(row, (i - row * steps) * kStep);
  }
}

// Sets each eight columns of a tile to source(row, column).
template <typename T, typename Source>
__device__ __forceinline__ void fill(const Tile<T>& tile, Source source) {
  for_each<8>(tile.rows, tile.columns,
              [&](int row, int column) { store<8>(tile.at(row, column), source(row, column)); });
}

// LayerNorm of before(element) along each row, in place. `affine` is the weight and then the bias.
template <typename T, typename Before>
__device__ __forceinline__ void normalise(const Tile<T>& tile, const float* affine, Before before) {
  const int lanes = kThreads / tile.rows, row = thread_in_block() / lanes;
  const int first = 8 * (thread_in_block() & (lanes - 1));
  const auto read = [&](int column) { return map(before, load<8>(tile.at(row, column))); };
  const auto mean_of = [&](auto term) {
    float sum = 0.f;
#pragma unroll 1
    for (int column = first; column < tile.columns; column += 8 * lanes) {
      const Eight terms = map(term, read(column));
#pragma unroll
      for (int i = 0; i < 8; ++i) sum += terms[i];
    }
    for (int other = lanes / 2; other > 0; other /= 2) sum += __shfl_xor_sync(kFullWarp, sum, other);
    return __fdividef(sum, float(tile.columns));
  };
  const float mean = mean_of([](float x) { return x; });
  const float scale = rsqrtf(mean_of([=](float x) { return (x - mean) * (x - mean); }) + 1e-5f);
#pragma unroll 2
  for (int column = first; column < tile.columns; column += 8 * lanes) {
    const Eight unit = map([=](float x) { return (x - mean) * scale; }, read(column));
    store<8>(tile.at(row, column), unit * load<8>(affine + column) + load<8>(affine + tile.columns + column));
  }
}

template <typename T>
__device__ __forceinline__ void normalise(const Tile<T>& tile, const float* affine) {
  normalise(tile, affine, [](float x) { return x; });
}

// A warp multiplies 16 rows by up to kBlocks blocks of 8 outputs at once, so that their loads overlap. Lane
// 4g + t has outputs 2t and 2t + 1 of rows g and g + 8 of each block.
template <typename T>
constexpr int kBlocks = sizeof(T) == 2 ? 3 : 1;  // FP32 has enough loads in flight, and would spill

template <typename T>
using Sums = Two[kBlocks<T>][2];

// `upper` is row g, and `weights` the first of `count` blocks of outputs.
__device__ __forceinline__ void accumulate(Sums<float>& sums, const Tile<float>& tile, int upper,
                                           const float* weights, int, int lane) {
#pragma unroll 1
  for (int k = 0; k < tile.columns; k += 8) {
    const Eight inputs[2] = {load<8>(tile.at(upper, k)), load<8>(tile.at(upper + 8, k))};
#pragma unroll
    for (int output = 0; output < 2; ++output) {
      const Eight factors = load<8>(weights + 8 * k + (2 * (lane & 3) + output) * 8);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        sums[0][0][output] += inputs[0][i] * factors[i];
        sums[0][1][output] += inputs[1][i] * factors[i];
      }
    }
  }
}

// A tensor core's step, to which lane 4g + t brings a pair of inputs of its rows, and their weights in output
// g.
__device__ __forceinline__ void tensor_step(Two (&sums)[2], uint32_t upper, uint32_t lower, uint32_t factors,
                                            [[maybe_unused]] int lane) {
#ifdef __CUDACC__
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+f"(sums[0][0]), "+f"(sums[0][1]), "+f"(sums[1][0]), "+f"(sums[1][1])
      : "r"(upper), "r"(lower), "r"(factors));
#else
  // The instruction as PTX defines it, so that the host tests which lane brings what.
  const auto from = [](uint32_t brought, int source) {
    const uint32_t received = __shfl_sync(kFullWarp, brought, source);
    return load<2>(reinterpret_cast<const __half*>(&received));
  };
  for (int t = 0; t < 4; ++t) {
    const Two a[2] = {from(upper, (lane & ~3) + t), from(lower, (lane & ~3) + t)};
    for (int output = 0; output < 2; ++output) {
      const Two b = from(factors, 4 * (2 * (lane & 3) + output) + t);
      for (int half = 0; half < 2; ++half) sums[half][output] += a[half][0] * b[0] + a[half][1] * b[1];
    }
  }
#endif
}

// Inputs may be added up in any order. So of each 32, lane 4g + t loads the t-th eight whole, for four steps.
__device__ __forceinline__ void accumulate(Sums<__half>& sums, const Tile<__half>& tile, int upper,
                                           const __half* weights, int count, int lane) {
  using Pairs = Vector<uint32_t, 4>;
  const auto pairs = [](const __half* first, bool real) {
    return real ? *reinterpret_cast<const Pairs*>(first) : Pairs{};
  };
#pragma unroll 1
  for (int done = 0; done < tile.columns; done += 32) {
    const int k = done + 8 * (lane & 3);
    const bool real = k < tile.columns;
    Pairs factors[kBlocks<__half>];
#pragma unroll
    for (int block = 0; block < kBlocks<__half>; ++block) {
      factors[block] = pairs(weights + 8 * (block * tile.columns + k + lane / 4), real && block < count);
    }
    const Pairs inputs[2] = {pairs(tile.at(upper, k), real), pairs(tile.at(upper + 8, k), real)};
#pragma unroll
    for (int block = 0; block < kBlocks<__half>; ++block) {
      if (block >= count) break;
#pragma unroll
      for (int i = 0; i < 4; ++i)
        tensor_step(sums[block], inputs[0][i], inputs[1][i], factors[block][i], lane);
    }
  }
}

// A linear layer: calls take(row, column, Two) for every other one of `outputs` columns, a multiple of 8.
// `matrix` is (outputs / 8, inputs / 8, 8 outputs, 8 inputs), so that a warp reads one run of memory.
// Narrow layers with no barrier between them go to different warps if each has its own `turn`.
template <typename T, typename Take>
__device__ __forceinline__ void multiply(const Tile<T>& tile, const T* matrix, int outputs, Take take,
                                         int turn = 0) {
  constexpr int kWarps = kThreads / kWarp;
  // Each band of rows is shared among the warps that there are for it.
  const int lane = thread_in_block() % kWarp, warp = thread_in_block() / kWarp;
  const int sharing = (tile.rows < 32) + (tile.rows < 64) + (tile.rows < 128);  // as a power of two
  const int part = (warp + turn) & ((1 << sharing) - 1);
  const int begin = part * (outputs / 8) >> sharing, end = (part + 1) * (outputs / 8) >> sharing;
#pragma unroll 1
  for (int row = (warp >> sharing) * kMinRows + lane / 4; row < tile.rows; row += kWarps * kMinRows) {
#pragma unroll 1
    for (int first = begin; first < end; first += kBlocks<T>) {
      Sums<T> sums = {};
      accumulate(sums, tile, row, matrix + 8 * first * tile.columns, end - first, lane);
#pragma unroll
      for (int block = 0; block < kBlocks<T>; ++block) {
        if (first + block >= end) break;
        take(row, 8 * (first + block) + 2 * (lane & 3), sums[block][0]);
        take(row + 8, 8 * (first + block) + 2 * (lane & 3), sums[block][1]);
      }
    }
  }
}

template <typename T, typename Result>
__device__ __forceinline__ void multiply(const Tile<T>& tile, const T* matrix, const Tile<Result>& result,
                                         int turn = 0) {
  multiply(
      tile, matrix, result.columns,
      [&](int row, int column, Two sums) { store<2>(result.at(row, column), sums); }, turn);
}

}  // namespace unhaze::fused

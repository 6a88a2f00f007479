// What every kernel file uses: argument checks, launches, workspaces and vector access.
#pragma once

#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include "../checks.h"

namespace unhaze {

constexpr int kWarp = 32;
constexpr unsigned kFullWarp = 0xffffffffu;
constexpr size_t kVectorBytes = 16;
constexpr size_t kDefaultSharedBytes = 48 * 1024;  // what a block gets without asking
constexpr size_t kMaxSharedBytes = 99 * 1024;      // the least of any GPU from sm_80 on

// Every size is at least 1 and below 2^30, and their product is below 2^40.
unhaze_status check_sizes(std::initializer_list<int64_t> sizes);

template <typename Integer>
__host__ __device__ constexpr Integer ceil_div(Integer a, Integer b) {
  return (a + b - 1) / b;
}

// Calls `body` with a value of the element type: `[&](auto zero) { using T = decltype(zero); ... }`.
template <typename Body>
unhaze_status with_element_type(unhaze_dtype dtype, Body body) {
  if (dtype == UNHAZE_FLOAT32) return body(float{});
  if (dtype == UNHAZE_FLOAT16) return body(__half{});
  return fail(UNHAZE_BAD_ARGUMENT, "the element type is neither FP32 nor FP16");
}

constexpr size_t element_bytes(unhaze_dtype dtype) { return dtype == UNHAZE_FLOAT16 ? 2 : 4; }

// What a thread moves in one access.
template <typename T, int N>
struct Elements {
  using Type = T;
  static constexpr int kCount = N;
};

// Calls `body` with Elements of the element type: kWidth of them if `wide`, and otherwise one.
template <int kWidth, typename Body>
unhaze_status with_elements(unhaze_dtype dtype, bool wide, Body body) {
  return with_element_type(dtype, [&](auto zero) {
    using T = decltype(zero);
    return wide ? body(Elements<T, kWidth>{}) : body(Elements<T, 1>{});
  });
}

// The size of the fewest equal groups, of at most `limit` each, that hold `count` things.
constexpr int even_share(int64_t count, int64_t limit) {
  return int(ceil_div(count, ceil_div(count, limit)));
}

// Divides a number from 0 to 2^31 - 1 with one multiplication; a GPU has no instruction for division.
class Divisor {
 public:
  explicit Divisor(int64_t value = 1) : value_(int(value)) {
    while (int64_t{1} << (shift_ - 31) < value) ++shift_;
    multiplier_ = uint32_t(ceil_div(uint64_t{1} << shift_, uint64_t(value)));
  }

  __host__ __device__ int value() const { return value_; }
  __device__ __forceinline__ int quotient(int n) const {
    return int(uint64_t(uint32_t(n)) * multiplier_ >> shift_);
  }
  __device__ __forceinline__ int remainder(int n) const { return n - quotient(n) * value_; }

 private:
  int value_, shift_ = 31;
  uint32_t multiplier_;
};

// Cuts a workspace into aligned arrays. Over a null workspace it only measures.
class Workspace {
 public:
  explicit Workspace(void* base = nullptr) : base_(reinterpret_cast<uintptr_t>(base)) {}

  template <typename T>
  T* take(int64_t count) {
    T* array = reinterpret_cast<T*>(base_ + used_);
    used_ += ceil_div(count * sizeof(T), size_t{256}) * 256;
    return array;
  }

  size_t bytes() const { return used_; }

 private:
  uintptr_t base_;
  size_t used_ = 0;
};

// A one-dimensional grid. One that is too large becomes empty, which launch() refuses.
inline dim3 blocks(int64_t count) { return dim3(count <= INT32_MAX ? unsigned(count) : 0u); }

// Always the device's whole limit, so that threads that launch at once cannot lower it for each other.
template <typename Kernel>
cudaError_t allow_all_shared_memory(Kernel kernel) {
  int device = 0, bytes = 0;
  if (const cudaError_t error = cudaGetDevice(&device)) return error;
  if (const cudaError_t error =
          cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device)) {
    return error;
  }
  return cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
}

template <typename... Parameters, typename... Arguments>
unhaze_status launch(void (*kernel)(Parameters...), dim3 grid, dim3 block, size_t shared_bytes,
                     unhaze_stream stream, Arguments... arguments) {
  if (grid.x == 0 || grid.y > 65535 || grid.z > 65535 || shared_bytes > kMaxSharedBytes) {
    return fail(UNHAZE_TOO_LARGE, "the tensor is too large for one launch; split the batch");
  }
  cudaError_t error = shared_bytes > kDefaultSharedBytes ? allow_all_shared_memory(kernel) : cudaSuccess;
  if (error == cudaSuccess) {
    cudaLaunchConfig_t config{};
    config.gridDim = grid;
    config.blockDim = block;
    config.dynamicSmemBytes = shared_bytes;
    config.stream = static_cast<cudaStream_t>(stream);
    error = cudaLaunchKernelEx(&config, kernel, arguments...);
  }
  return error == cudaSuccess ? UNHAZE_OK : fail(UNHAZE_LAUNCH_FAILED, cudaGetErrorString(error));
}

unhaze_status fill_with_zeros(void* memory, size_t bytes, unhaze_stream stream);

// The block's `shared_bytes`. Kernels declare no __shared__ arrays, which the host could not guard.
template <typename T>
__device__ __forceinline__ T* shared_memory() {
#ifdef __CUDACC__
  extern __shared__ __align__(16) unsigned char dynamic_shared[];
  return reinterpret_cast<T*>(dynamic_shared);
#else
  return static_cast<T*>(shim::shared_memory());
#endif
}

__device__ __forceinline__ int64_t global_thread() { return int64_t(blockIdx.x) * blockDim.x + threadIdx.x; }

// As far as the L2 cache.
__device__ __forceinline__ void prefetch([[maybe_unused]] const void* address) {
#ifdef __CUDACC__
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

constexpr float kLog2E = 1.44269504f;

// One instruction, good to two units in the last place. Results below 2^-126 become zero.
__device__ __forceinline__ float fast_exp2(float x) {
#ifdef __CUDACC__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return x < -126.f ? 0.f : exp2f(x);
#endif
}

__device__ __forceinline__ float fast_exp(float x) { return fast_exp2(x * kLog2E); }

// N neighbouring elements that move in one access (or in several of 16 bytes).
template <typename T, int N>
struct alignas(sizeof(T) * N < kVectorBytes ? sizeof(T) * N : kVectorBytes) Vector {
  T at[N];
  __device__ __forceinline__ T& operator[](int i) { return at[i]; }
  __device__ __forceinline__ const T& operator[](int i) const { return at[i]; }
};

template <int N, typename T>
__device__ __forceinline__ Vector<float, N> load(const T* source) {
  const Vector<T, N> stored = *reinterpret_cast<const Vector<T, N>*>(source);
  Vector<float, N> values;
#pragma unroll
  for (int i = 0; i < N; ++i) values[i] = float(stored[i]);
  return values;
}

template <int N, typename T>
__device__ __forceinline__ void store(T* target, const Vector<float, N>& values) {
  Vector<T, N> stored;
#pragma unroll
  for (int i = 0; i < N; ++i) stored[i] = T(values[i]);
  *reinterpret_cast<Vector<T, N>*>(target) = stored;
}

}  // namespace unhaze

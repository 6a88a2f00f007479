// Stands in for CUDA's header in the host build, which runs the kernels' own sources on the CPU.
// It has only what the kernels use. A launch finishes before it returns.
#pragma once

#include <math.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <functional>

#define __global__
#define __grid_constant__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)

using std::max;
using std::min;

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

struct alignas(8) float2 {
  float x, y;
};

struct alignas(16) float4 {
  float x, y, z, w;
};

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

// On the host an error is its own description.
using cudaError_t = const char*;
using cudaStream_t = struct CUstream_st*;
constexpr cudaError_t cudaSuccess = nullptr;
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };
enum cudaDeviceAttr { cudaDevAttrMaxSharedMemoryPerBlockOptin };

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
};

namespace shim {
cudaError_t run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread);
void* shared_memory();
void wait_for_block(int line);
uint32_t exchange_in_warp(unsigned mask, uint32_t value, int source_lane, int line);
int lane();
void fill(void* memory, int value, size_t bytes);
constexpr size_t kSharedBytes = 99 * 1024;
}  // namespace shim

template <typename... Parameters, typename... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments... arguments) {
  static_assert((sizeof(Parameters) + ... + 0) <= 4096, "a kernel's parameters are limited to 4 KB");
  return shim::run_grid(*config, [&] { kernel(arguments...); });
}

inline cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}

inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr, int) {
  *value = shim::kSharedBytes;
  return cudaSuccess;
}

template <typename Kernel>
cudaError_t cudaFuncSetAttribute(Kernel, cudaFuncAttribute, int) {
  return cudaSuccess;
}

inline cudaError_t cudaMemsetAsync(void* memory, int value, size_t bytes, cudaStream_t) {
  shim::fill(memory, value, bytes);
  return cudaSuccess;
}

inline const char* cudaGetErrorString(cudaError_t error) { return error; }

inline void __syncthreads(int line = __builtin_LINE()) { shim::wait_for_block(line); }

template <typename T>
T __shfl_sync(unsigned mask, T value, int source_lane, int line = __builtin_LINE()) {
  static_assert(sizeof(T) == sizeof(uint32_t));
  uint32_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  bits = shim::exchange_in_warp(mask, bits, source_lane & 31, line);
  std::memcpy(&value, &bits, sizeof bits);
  return value;
}

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int lanes, int line = __builtin_LINE()) {
  return __shfl_sync(mask, value, shim::lane() ^ lanes, line);
}

// Fibres never pre-empt each other.
template <typename T>
T atomicAdd(T* target, T value) {
  const T old = *target;
  *target = old + value;
  return old;
}

inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t picks) {
  const uint64_t both = uint64_t(high) << 32 | low;
  uint32_t picked = 0;
  for (int i = 0; i < 4; ++i) picked |= uint32_t(both >> 8 * (picks >> 4 * i & 7) & 255) << 8 * i;
  return picked;
}

inline uint32_t __float_as_uint(float x) { return __builtin_bit_cast(uint32_t, x); }
inline float __uint_as_float(uint32_t x) { return __builtin_bit_cast(float, x); }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0.f), 1.f); }
inline float __fdividef(float a, float b) { return a / b; }
inline float rsqrtf(float x) { return 1.f / sqrtf(x); }

inline void sincospif(float x, float* sine, float* cosine) {
  *sine = float(sin(M_PI * x));
  *cosine = float(cos(M_PI * x));
}

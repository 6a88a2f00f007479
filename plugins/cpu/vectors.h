// What all the CPU kernels share: the vector type of this build, and workspaces.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <xsimd/xsimd.hpp>

#include "../checks.h"
#include "unhaze_cpu.h"

#define UNHAZE_INLINE inline __attribute__((always_inline))

namespace unhaze {

using Floats = xsimd::batch<float>;
using Ints = xsimd::batch<int32_t>;
using Mask = Floats::batch_bool_type;
constexpr int kLanes = Floats::size;
constexpr int kLine = 64;  // bytes, of a cache

constexpr int64_t whole_vectors(int64_t count) { return (count + kLanes - 1) / kLanes * kLanes; }

UNHAZE_INLINE Floats load(const float* from) { return Floats::load_unaligned(from); }
UNHAZE_INLINE void store(float* to, Floats values) { values.store_unaligned(to); }
UNHAZE_INLINE Floats mix(Floats a, Floats b, Floats share) { return xsimd::fma(b - a, share, a); }

// Lane i holds i % Period.
template <int Period = kLanes>
UNHAZE_INLINE Floats lane_numbers() {
  float numbers[kLanes];
  for (int i = 0; i < kLanes; ++i) numbers[i] = float(i % Period);
  return load(numbers);
}

// Hands out a workspace. Given none it only counts, so that a kernel's constructor also states its size.
class Arena {
 public:
  explicit Arena(void* workspace = nullptr) : start_((uintptr_t(workspace) + kLine - 1) / kLine * kLine) {}

  // A whole vector may be read or written at any of the elements.
  template <typename T = float>
  T* take(int64_t count) {
    T* first = reinterpret_cast<T*>(start_ + used_);
    used_ += (count * sizeof(T) + 2 * kLine - 1) / kLine * kLine;
    return first;
  }

  size_t size() const { return used_ + kLine; }

 private:
  uintptr_t start_;
  size_t used_ = 0;
};

template <typename Kernel, typename... Arguments>
size_t workspace_of(const Arguments&... arguments) {
  Arena arena;
  Kernel kernel(arena, arguments...);
  return arena.size();
}

}  // namespace unhaze

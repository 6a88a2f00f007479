// The channel mix in two launches. Its hidden layer, four times as wide as the picture, never leaves the
// chip.
#include "fused_shift.cuh"

namespace unhaze::fused {
namespace {

template <typename T>
struct ChannelMix {
  struct Tiles {
    typename ShiftMix<T, 2>::Tiles shift;
    Tile<T> hidden;
  };

  __host__ __device__ Tiles tiles(Scratch& scratch, int channels) const {
    return {{scratch, channels}, scratch.tile<T>(4 * channels)};
  }

  __device__ __forceinline__ void run(const Pictures& pictures, const Tiles& tiles) const {
    const Tile<T>&result = tiles.shift.branches[0], &hidden = tiles.hidden;
    shift.run(pictures, tiles.shift);
    multiply(tiles.shift.branches[0], key, hidden);
    __syncthreads();
    // The square would overflow FP16, so it lives only in registers.
    normalise(hidden, affine, [](float k) { return k < 0.f ? 0.f : k * k; });
    multiply(tiles.shift.branches[1], receptance, result);
    __syncthreads();
    multiply(hidden, value, pictures.channels, [&](int row, int column, Two values) {
      T* gate = result.at(row, column);
      store<2>(gate, map([](float v, float r) { return v * sigmoid(r); }, values, load<2>(gate)));
    });
    __syncthreads();
    pictures.write(result, output, pictures.channels, x);
  }

  ShiftMix<T, 2> shift;
  const float* affine;
  const T *key, *value, *receptance, *x;
  T* output;
};

}  // namespace
}  // namespace unhaze::fused

using namespace unhaze;
using namespace unhaze::fused;

size_t unhaze_channel_mix_workspace(unhaze_dtype dtype, int64_t batch, int64_t height, int64_t width,
                                    int64_t channels, int64_t, int64_t) {
  return check(batch, height, width, channels) ? 0 : batch * height * width * channels * element_bytes(dtype);
}

unhaze_status unhaze_channel_mix(unhaze_dtype dtype, int64_t batch, int64_t height, int64_t width,
                                 int64_t channels, int64_t vector_count, int64_t matrix_count, const void* x,
                                 const float* vectors, const void* matrices, void* output, void* workspace,
                                 unhaze_stream stream) {
  UNHAZE_TRY(check(batch, height, width, channels, {x, vectors, matrices, output, workspace}));
  const Pictures pictures(batch, height, width, channels);
  return with_element_type(dtype, [&](auto zero) {
    using T = decltype(zero);
    const int c = pictures.channels;
    T* normed = static_cast<T*>(workspace);
    Packed<T> packed(vectors, matrices);
    const Norm<T> norm{static_cast<const T*>(x), packed.affine(c), normed};
    const ChannelMix<T> mix{{packed, c, normed},     packed.affine(4 * c), packed.matrix(4 * c, c),
                            packed.matrix(c, 4 * c), packed.matrix(c, c),  norm.x,
                            static_cast<T*>(output)};
    UNHAZE_TRY(packed.check(vector_count, matrix_count));
    UNHAZE_TRY(launch_on_tiles(pictures, norm, stream));
    return launch_on_tiles(pictures, mix, stream);
  });
}

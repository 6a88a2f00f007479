// The gated feed-forward network in two launches: the norm and the linear layer, then both convolutions.
#include "fused_expand.cuh"

namespace unhaze::fused {
namespace {

// A block writes a square of kSide pixels and kSlice channels. It works the gate out one pixel further.
constexpr int kSide = 14, kPadded = kSide + 2, kSlice = 32;

// The grid is (squares, slices, B).
template <typename T>
__global__ void __launch_bounds__(kThreads, 2)
    gate_and_filter(Pictures pictures, const T* expanded, Depthwise local, Depthwise last, T* output) {
  const int channels = pictures.channels, first = blockIdx.y * kSlice, picture = blockIdx.z;
  const int across = ceil_div(pictures.width, kSide);
  const int top = blockIdx.x / across * kSide, left = blockIdx.x % across * kSide;
  const Tile<T> gated =
      Scratch(shared_memory<unsigned char>(), kPadded * kPadded).tile<T>(min(kSlice, channels - first));
  fill(gated, [&](int row, int column) {
    const Place place{picture, top + row / kPadded - 1, left + row % kPadded - 1};
    if (!pictures.inside(place.y, place.x)) return Eight{};
    Eight product;
#pragma unroll 1  // both halves at once would spill
    for (int half = 0; half < 2; ++half) {
      const Eight factor = local(pictures, expanded, 2 * channels, place, half * channels + first + column);
      product = half ? product * factor : factor;
    }
    return product;
  });
  __syncthreads();
  for_each<8>(kSide * kSide, gated.columns, [&](int pixel, int column) {
    const int y = pixel / kSide, x = pixel % kSide;
    if (!pictures.inside(top + y, left + x)) return;
    const auto read = [&](int dy, int dx) {
      return load<8>(gated.at((y + 1 + dy) * kPadded + x + 1 + dx, column));
    };
    store<8>(pictures.at(output, channels, Place{picture, top + y, left + x}) + first + column,
             last(first + column, read));
  });
}

}  // namespace
}  // namespace unhaze::fused

using namespace unhaze;
using namespace unhaze::fused;

size_t unhaze_feed_forward_workspace(unhaze_dtype dtype, int64_t batch, int64_t height, int64_t width,
                                     int64_t channels, int64_t, int64_t) {
  return check(batch, height, width, channels) ? 0
                                               : batch * height * width * 2 * channels * element_bytes(dtype);
}

unhaze_status unhaze_feed_forward(unhaze_dtype dtype, int64_t batch, int64_t height, int64_t width,
                                  int64_t channels, int64_t vector_count, int64_t matrix_count, const void* x,
                                  const float* vectors, const void* matrices, void* output, void* workspace,
                                  unhaze_stream stream) {
  UNHAZE_TRY(check(batch, height, width, channels, {x, vectors, matrices, output, workspace}));
  const Pictures pictures(batch, height, width, channels);
  return with_element_type(dtype, [&](auto zero) {
    using T = decltype(zero);
    const int c = pictures.channels;
    T* expanded = static_cast<T*>(workspace);
    Packed<T> packed(vectors, matrices);
    const Expand<T> expand(packed, c, 2 * c, x, expanded);
    const Depthwise local = packed.depthwise(2 * c), last = packed.depthwise(c);
    UNHAZE_TRY(packed.check(vector_count, matrix_count));

    UNHAZE_TRY(launch_on_tiles(pictures, expand, stream));
    Scratch scratch(nullptr, kPadded * kPadded);
    scratch.tile<T>(std::min(kSlice, c));
    const int squares = ceil_div(pictures.height, kSide) * ceil_div(pictures.width, kSide);
    return launch(gate_and_filter<T>, dim3(squares, ceil_div(c, kSlice), pictures.batch), kThreads,
                  scratch.bytes(), stream, pictures, expanded, local, last, static_cast<T*>(output));
  });
}

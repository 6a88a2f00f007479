// ShiftMix, with which both mixes of Fourier-RWKV begin.
#pragma once

#include "fused_module.cuh"
#include "shift.cuh"

namespace unhaze::fused {

// The norm is a launch of its own, since a sample may come from anywhere in the picture.
template <typename T>
struct Norm {
  __host__ __device__ Tile<T> tiles(Scratch& scratch, int channels) const {
    return scratch.tile<T>(channels);
  }

  __device__ __forceinline__ void run(const Pictures& pictures, const Tile<T>& tile) const {
    pictures.read(x, tile);
    __syncthreads();
    normalise(tile, affine);
    __syncthreads();
    pictures.write(tile, normed, tile.columns);
  }

  const T* x;
  const float* affine;
  T* normed;
};

// The offsets, the shift and each branch's blend, from normalised features into tiles.
template <typename T, int kBranches>
struct ShiftMix {
  // Where one quarter of a pixel's channels comes from.
  struct Sample {
    Vector<int, 4> pixels;
    Vector<float, 4> weights;
  };

  struct Tiles {
    __host__ __device__ Tiles(Scratch& scratch, int channels)
        : offsets(scratch.tile<float>(16)), samples(scratch.array<Sample>(4 * scratch.rows())) {
      for (Tile<T>& branch : branches) branch = scratch.tile<T>(channels);
    }

    Tile<float> offsets;  // eight learnt offsets and their eight gates, before the biases
    Sample* samples;
    Tile<T> branches[kBranches];
  };

  ShiftMix(Packed<T>& packed, int channels, const T* normed)
      : normed(normed),
        context(packed.depthwise(channels)),
        biases(packed.vector(16)),
        keep(packed.vector(kBranches * channels)),
        project(packed.matrix(8, channels)),
        gate(packed.matrix(8, channels)) {}

  // Ends with a barrier.
  __device__ __forceinline__ void run(const Pictures& pictures, const Tiles& tiles) const {
    const Tile<T>&own = tiles.branches[0], &around = tiles.branches[1];
    const int channels = pictures.channels;
    pictures.read(normed, own);
    fill(around, [&](int row, int column) {
      return map([](float x) { return gelu(x); },
                 context(pictures, normed, channels, pictures.place(row), column));
    });
    __syncthreads();
    multiply(around, project, tiles.offsets.slice(0, 8));
    multiply(own, gate, tiles.offsets.slice(8, 8), 1);
    __syncthreads();
    for_each<1>(pictures.rows, 4, [&](int row, int quarter) {
      tiles.samples[4 * row + quarter] = locate(pictures, tiles.offsets.at(row, 0), row, quarter);
    });
    __syncthreads();
    // Quarters are even, so two channels always share a sample.
    for_each<2>(pictures.rows, channels, [&](int row, int column) {
      const Sample sample = tiles.samples[4 * row + shift::quarter_of(column, channels)];
      Two shifted{};
#pragma unroll
      for (int corner = 0; corner < 4; ++corner) {
        const Two values = load<2>(normed + int64_t(sample.pixels[corner]) * channels + column);
        shifted = shifted + values * sample.weights[corner];
      }
      const Two difference = load<2>(own.at(row, column)) + shifted * -1.f;
#pragma unroll
      for (int branch = 0; branch < kBranches; ++branch) {
        const Two unshifted = difference * load<2>(keep + branch * channels + column);
        store<2>(tiles.branches[branch].at(row, column), shifted + unshifted);
      }
    });
    __syncthreads();
  }

  __device__ __forceinline__ Sample locate(const Pictures& pictures, const float* offsets, int row,
                                           int quarter) const {
    const auto learnt = [&](int i) {
      return (offsets[i] + biases[i]) * sigmoid(offsets[8 + i] + biases[8 + i]);
    };
    // The quarters' fixed steps are up, down, left and right.
    const float step = quarter & 1 ? 1.f : -1.f;
    const float dx = learnt(quarter) + (quarter < 2 ? 0.f : step);
    const float dy = learnt(4 + quarter) + (quarter < 2 ? step : 0.f);
    const Place place = pictures.place(row);
    const shift::Corners corners(place.y, place.x, dy, dx, pictures.height, pictures.width);
    Sample sample;
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) {
      sample.pixels[corner] =
          place.picture * pictures.height * pictures.width + corners.pixel(corner, pictures.width);
      sample.weights[corner] = corners.weight(corner);
    }
    return sample;
  }

  const T* normed;
  Depthwise context;
  const float *biases, *keep;
  const T *project, *gate;
};

}  // namespace unhaze::fused

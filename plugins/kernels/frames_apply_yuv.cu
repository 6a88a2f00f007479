// The airlight head's maps on YUV. With one gain for all colours, luma and chroma each follow from their own.
#include "frames_apply.cuh"

namespace unhaze::apply {
namespace {

// A thread's strip, in pixels. Where the planes are not aligned for its width, it has two.
constexpr int kRows = 32, kWide = 8;
// A block's strips. It is one warp, since small blocks leave less of the GPU idle at a launch's end.
constexpr int kAcross = 16, kDown = 2;
constexpr int kResidentBlocks = 12;  // with more, a thread's registers would spill

// The lowest byte of this float and the next 255 counts in ones. A GPU is slow to convert, but not to add.
constexpr float kOnes = 0x1p23f;

// N neighbouring levels. They move in one access if `kAligned`, and otherwise one by one.
template <int N, bool kAligned>
class Levels {
  static_assert(kAligned ? N % 4 == 0 : N <= 2);

 public:
  __device__ __forceinline__ void read(const uint8_t* source) {
    if constexpr (!kAligned) {
      words_[0] = source[0] | source[N - 1] << 8;
    } else {
      words_ = *reinterpret_cast<const Words*>(source);
    }
  }

  __device__ __forceinline__ void write(uint8_t* target) const {
    if constexpr (!kAligned) {
      for (int i = 0; i < N; ++i) target[i] = uint8_t(words_[0] >> 8 * i);
    } else {
      *reinterpret_cast<Words*>(target) = words_;
    }
  }

  __device__ __forceinline__ float get(int i) const {
    return __uint_as_float(__byte_perm(words_[i / 4], __float_as_uint(kOnes), 0x7650 + i % 4)) - kOnes;
  }

  // `share` is of 255, and is clipped.
  __device__ __forceinline__ void set(int i, float share) {
    const uint32_t rounded = __float_as_uint(fmaf(__saturatef(share), 255.f, kOnes));
    words_[i / 4] = __byte_perm(words_[i / 4], rounded, 0x3210 + ((4 - i % 4) << i % 4 * 4));
  }

 private:
  using Words = Vector<uint32_t, ceil_div(N, 4)>;
  Words words_;
};

// Two rows of V pixels.
template <int V, bool kInterleaved>
struct Patch {
  static constexpr int kPlanes = kInterleaved ? 1 : 2;  // of chroma

  // Calls move(levels of this patch, their address in the frame).
  template <typename Planes, typename Move>
  __device__ __forceinline__ void beside(const Planes& frame, int x, int y, Move move) {
    const auto at = [&](int plane, int column, int row) {
      return static_cast<uint8_t*>(frame.planes[plane]) + column + int64_t(row) * frame.pitches[plane];
    };
#pragma unroll
    for (int i = 0; i < 2; ++i) move(luma[i], at(0, x, y + i));
#pragma unroll
    for (int i = 0; i < kPlanes; ++i) move(chroma[i], at(1 + i, unsigned(x) / kPlanes, y >> 1));
  }

  Levels<V, V == kWide> luma[2];
  Levels<V / kPlanes, V == kWide> chroma[kPlanes];
};

template <int V, bool kInterleaved>
__device__ __forceinline__ void apply_strip(const Job& job, const unhaze_formula formula, int x, int top) {
  const unhaze_frame& frame = job.source;
  const unhaze_maps& maps = job.maps;
  const float per_level = frame.to_rgb[0][0], strength = maps.strength;
  const float black = frame.to_yuv[0][3], tone = maps.tone, span = __fdividef(1.f / 255, per_level);
  const auto luma_terms = [&](int index) {
    const auto cell = cell_of(maps, index);
    return Terms<2>{
        {cell.at[kGains] + cell.at[kLumaGain], per_level * dot(frame.to_yuv[0], cell.at + kOffsets)}};
  };
  const auto chroma_terms = [&](int index) {
    const auto cell = cell_of(maps, index);
    const auto offset = [&](int c) {
      return (dot(frame.to_yuv[c], cell.at + kOffsets) - cell.at[kGains] * frame.to_yuv[c][3]) * (1.f / 255);
    };
    return Terms<3>{{offset(1), offset(2), cell.at[kGains]}};
  };
  Strip<2, V> luma_strip(maps, x, frame.width, frame.height);
  Strip<3, V / 2> chroma_strip(maps, x / 2, frame.width / 2, frame.height / 2);

  const auto read = [](auto& levels, const uint8_t* source) { levels.read(source); };
  const int bottom = min(top + kRows, frame.height);
  Patch<V, kInterleaved> next;
  next.beside(frame, x, top, read);
#pragma unroll 1
  for (int y = top; y < bottom; y += 2) {
    auto patch = next;
    next.beside(frame, x, min(y + 2, bottom - 2), read);
    float sums[V / 2] = {};
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      luma_strip.go_to(y + row, luma_terms);
#pragma unroll
      for (int v = 0; v < V; ++v) {
        const Terms<2> terms = luma_strip[v];
        const float luma = patch.luma[row].get(v) * per_level - black * per_level;
        const float change = limited(formula, tone, luma, terms.at[0] * luma + terms.at[1]);
        patch.luma[row].set(v, (luma + strength * change) * span + black * (1.f / 255));
        sums[v / 2] += luma;
      }
    }
    chroma_strip.go_to(y / 2, chroma_terms);
#pragma unroll
    for (int i = 0; i < V / 2; ++i) {
      const Terms<3> terms = chroma_strip[i];
      const float share = strength * fade(formula, 0.25f * sums[i]);
#pragma unroll
      for (int c = 0; c < 2; ++c) {
        auto& levels = patch.chroma[kInterleaved ? 0 : c];
        const int at = kInterleaved ? 2 * i + c : i;
        const float level = levels.get(at) * (1.f / 255);
        levels.set(at, level + share * (terms.at[2] * level + terms.at[c]));
      }
    }
    patch.beside(job.target, x, y, [](auto& levels, uint8_t* target) { levels.write(target); });
  }
}

template <int V>
__global__ __launch_bounds__(kAcross* kDown,
                             kResidentBlocks) void apply_yuv(const __grid_constant__ Jobs jobs) {
  const Job& job = jobs.at[blockIdx.z];
  const int x = int(global_thread()) * V, top = (blockIdx.y * kDown + threadIdx.y) * kRows;
  if (x >= job.source.width || top >= job.source.height) return;
  if (job.source.layout == UNHAZE_NV12) {
    apply_strip<V, true>(job, jobs.formula, x, top);
  } else {
    apply_strip<V, false>(job, jobs.formula, x, top);
  }
}

template <typename Planes>
bool suits_wide_strips(const Planes& frame, int layout) {
  const bool planar = layout == UNHAZE_I420;
  for (int i = 0; i < 2 + planar; ++i) {
    const int bytes = i && planar ? kWide / 2 : kWide;
    if (frame.pitches[i] % bytes || !aligned({frame.planes[i]}, bytes)) return false;
  }
  return true;
}

}  // namespace

unhaze_status launch_yuv(const Jobs& jobs, int count, unhaze_stream stream) {
  const bool wide = std::all_of(jobs.at, jobs.at + count, [](const Job& job) {
    const int layout = job.source.layout;
    return job.source.width % kWide == 0 && suits_wide_strips(job.source, layout) &&
           suits_wide_strips(job.target, layout);
  });
  const dim3 grid = grid_over(jobs, count, kAcross * (wide ? kWide : 2), kDown * kRows);
  return launch(wide ? apply_yuv<kWide> : apply_yuv<2>, grid, dim3(kAcross, kDown), 0, stream, jobs);
}

}  // namespace unhaze::apply

// Applies maps to RGB frames, and hands other frames to their own kernels. frames_apply.cuh has the plan.
#include "frames_apply.cuh"

namespace unhaze::apply {
namespace {

constexpr int kRows = 16;

template <typename T>
__device__ void apply_column(const Jobs& jobs, const Job& job, int x, int top) {
  const unhaze_formula& formula = jobs.formula;
  const int layout = job.source.layout;
  Strip<kTerms> strip(job.maps, x, job.source.width, job.source.height);
  for (int y = top; y < min(top + kRows, job.source.height); ++y) {
    strip.go_to(y, [&](int index) { return cell_of(job.maps, index); });
    const auto maps = strip[0];
    float rgb[3], change[3];
#pragma unroll
    for (int c = 0; c < 3; ++c) {
      rgb[c] = float(rgb_channel<T>(job.source, layout, c)(x, y)) * (1.f / kPeak<T>);
      change[c] = maps.at[kGains + c] * rgb[c] + maps.at[kOffsets + c];
    }
    if (job.maps.luma_gain) {
      const float luma = dot(formula.luma, rgb), linear = dot(formula.luma, change);
      const float step = limited(formula, job.maps.tone, luma, linear + maps.at[kLumaGain] * luma);
#pragma unroll
      for (int c = 0; c < 3; ++c) change[c] = step + (change[c] - linear) * fade(formula, luma);
    }
#pragma unroll
    for (int c = 0; c < 3; ++c) {
      rgb_channel<T>(job.target, layout, c)(x, y) =
          to_level<T>(kPeak<T> * (rgb[c] + job.maps.strength * change[c]));
    }
  }
}

__global__ __launch_bounds__(kThreads) void apply_rgb(const __grid_constant__ Jobs jobs) {
  const Job& job = jobs.at[blockIdx.z];
  const int x = int(global_thread()), top = blockIdx.y * kRows;
  if (x >= job.source.width) return;
  with_samples(job.source.layout, [&](auto zero) { apply_column<decltype(zero)>(jobs, job, x, top); });
}

unhaze_status launch_rgb(const Jobs& jobs, int count, unhaze_stream stream) {
  return launch(apply_rgb, grid_over(jobs, count, kThreads, kRows), kThreads, 0, stream, jobs);
}

auto launcher_for(const unhaze_frame& frame, const unhaze_maps& maps) {
  return !is_yuv(frame.layout) ? launch_rgb : maps.luma_gain ? launch_yuv : launch_plain_yuv;
}

unhaze_status check_job(const unhaze_maps& maps, const unhaze_frame& source, const unhaze_frame& target) {
  UNHAZE_TRY(check_pictures(1, maps.height, maps.width));
  UNHAZE_TRY(check_pointers({maps.gain, maps.offset}, sizeof(float)));
  UNHAZE_TRY(check_frame(source));
  UNHAZE_TRY(check_frame(target));
  if (source.layout != target.layout || source.width != target.width || source.height != target.height) {
    return fail(UNHAZE_BAD_ARGUMENT, "a target's size or layout is not its source's");
  }
  if (source.planes[0] == target.planes[0]) return fail(UNHAZE_BAD_ARGUMENT, "a target is its own source");
  return UNHAZE_OK;
}

}  // namespace
}  // namespace unhaze::apply

using namespace unhaze;
using namespace unhaze::apply;

unhaze_status unhaze_apply_maps(int64_t count, const unhaze_maps* maps, const unhaze_frame* sources,
                                const unhaze_frame* targets, const unhaze_formula* formula,
                                unhaze_stream stream) {
  UNHAZE_TRY(check_sizes({count}));
  UNHAZE_TRY(check_pointers({maps, sources, targets, formula}));
  for (int64_t i = 0; i < count; ++i) UNHAZE_TRY(check_job(maps[i], sources[i], targets[i]));
  for (const auto launcher : {launch_rgb, launch_yuv, launch_plain_yuv}) {
    Jobs jobs{{}, *formula};
    for (int64_t i = 0; i < count;) {
      int batch = 0;
      for (; i < count && batch < kFramesPerLaunch; ++i) {
        if (launcher_for(sources[i], maps[i]) != launcher) continue;
        Job& job = jobs.at[batch++] = {sources[i], {}, maps[i]};
        std::copy_n(targets[i].planes, 3, job.target.planes);
        std::copy_n(targets[i].pitches, 3, job.target.pitches);
      }
      if (batch) UNHAZE_TRY(launcher(jobs, batch, stream));
    }
  }
  return UNHAZE_OK;
}

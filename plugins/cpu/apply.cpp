// Applies maps to full-size frames, reading and writing each sample once.
#include "apply_packed.h"
#include "apply_yuv.h"

#if defined(__AVX2__) || defined(__aarch64__)
#define UNHAZE_FIXED_POINT
#include "apply_yuv_fixed.h"
#endif

using namespace unhaze;

size_t unhaze_cpu_apply_workspace(int64_t height, int64_t width, const unhaze_frame* source) {
  if (check_size(height, width) || check_frame(source)) return 0;
  if (!is_yuv(source->layout)) return workspace_of<ApplyPacked>(height, width, *source);
  size_t size = workspace_of<ApplyYuv>(height, width, *source);
#ifdef UNHAZE_FIXED_POINT
  size = std::max(size, workspace_of<ApplyYuvFixed>(height, width, *source));
#endif
  return size;
}

unhaze_status unhaze_cpu_apply(int64_t height, int64_t width, const unhaze_frame* source,
                               const unhaze_frame* target, const float* gain, const float* offset,
                               float strength, void* workspace) {
  UNHAZE_TRY(check_size(height, width));
  UNHAZE_TRY(check_frame(source));
  UNHAZE_TRY(check_frame(target));
  UNHAZE_TRY(check_pointers({gain, offset, workspace}));
  if (source->layout != target->layout || source->width != target->width ||
      source->height != target->height) {
    return fail(UNHAZE_BAD_ARGUMENT, "a target's size or layout is not its source's");
  }
  if (source->planes[0] == target->planes[0]) return fail(UNHAZE_BAD_ARGUMENT, "a target is its own source");

  Arena arena(workspace);
  const Maps maps{gain, offset, height * width, strength};
  if (!is_yuv(source->layout)) {
    ApplyPacked kernel(arena, height, width, *source);
    is_deep(source->layout) ? kernel.run<uint16_t>(*source, *target, maps)
                            : kernel.run<uint8_t>(*source, *target, maps);
    return UNHAZE_OK;
  }
#ifdef UNHAZE_FIXED_POINT
  if (!is_deep(source->layout)) {
    Arena same(workspace);
    ApplyYuvFixed kernel(same, height, width, *source);
    if (source->layout == UNHAZE_NV12 ? kernel.run<true>(*source, *target, maps)
                                      : kernel.run<false>(*source, *target, maps))
      return UNHAZE_OK;
  }
#endif
  ApplyYuv kernel(arena, height, width, *source);
  if (source->layout == UNHAZE_I420) kernel.run<uint8_t, false>(*source, *target, maps);
  if (source->layout == UNHAZE_NV12) kernel.run<uint8_t, true>(*source, *target, maps);
  if (source->layout == UNHAZE_I420_10) kernel.run<uint16_t, false>(*source, *target, maps);
  return UNHAZE_OK;
}

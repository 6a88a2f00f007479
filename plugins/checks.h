// The errors and argument checks that the CPU's kernels and the GPU's share.
#pragma once

#include <algorithm>
#include <initializer_list>

#include "unhaze_frames.h"

#define UNHAZE_TRY(...)                                                                    \
  do {                                                                                     \
    if (const unhaze_status status_ = (__VA_ARGS__); status_ != UNHAZE_OK) return status_; \
  } while (false)

namespace unhaze {

constexpr int kMaxSide = 8192;

inline thread_local const char* last_error = "no call has failed";

// Records `reason`, a string that lives for ever, for unhaze_last_error, and returns `status`.
inline unhaze_status fail(unhaze_status status, const char* reason) {
  last_error = reason;
  return status;
}

// By default, to the widest access of a GPU.
inline bool aligned(std::initializer_list<const void*> pointers, size_t alignment = 16) {
  return std::all_of(pointers.begin(), pointers.end(), [=](const void* pointer) {
    return reinterpret_cast<uintptr_t>(pointer) % alignment == 0;
  });
}

inline unhaze_status check_pointers(std::initializer_list<const void*> pointers, size_t alignment = 1) {
  if (std::count(pointers.begin(), pointers.end(), nullptr))
    return fail(UNHAZE_BAD_ARGUMENT, "a pointer is null");
  return aligned(pointers, alignment) ? UNHAZE_OK : fail(UNHAZE_BAD_ARGUMENT, "a pointer is misaligned");
}

inline unhaze_status check_size(int64_t height, int64_t width) {
  if (std::min(height, width) < 1) return fail(UNHAZE_BAD_ARGUMENT, "a size is below 1");
  return std::max(height, width) > kMaxSide ? fail(UNHAZE_TOO_LARGE, "a side is past 8192") : UNHAZE_OK;
}

inline unhaze_status check_frame(const unhaze_frame* frame) {
  UNHAZE_TRY(check_pointers({frame}));
  const int layout = frame->layout, width = frame->width;
  UNHAZE_TRY(check_size(frame->height, width));
  if (layout < UNHAZE_I420 || layout > UNHAZE_PLANAR_FLOAT)
    return fail(UNHAZE_BAD_ARGUMENT, "the layout is unknown");
  const bool yuv = layout == UNHAZE_I420 || layout == UNHAZE_NV12 || layout == UNHAZE_I420_10;
  if (yuv && (width | frame->height) % 2) return fail(UNHAZE_BAD_ARGUMENT, "a YUV frame has an odd side");
  // Of two pixels, in each plane of each layout.
  constexpr int bytes[][3] = {{2, 1, 1}, {2, 2}, {6}, {12}, {6}, {4, 2, 2}, {2, 2, 2}, {8, 8, 8}};
  for (int i = 0; i < 3 && bytes[layout][i]; ++i) {
    UNHAZE_TRY(check_pointers({frame->planes[i]}));
    if (frame->pitches[i] < bytes[layout][i] * width / 2)
      return fail(UNHAZE_BAD_ARGUMENT, "a pitch is shorter than a row");
  }
  return UNHAZE_OK;
}

}  // namespace unhaze

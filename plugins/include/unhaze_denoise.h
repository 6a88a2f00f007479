/* Noise reduction over time, one plane at a time. unhaze/picture/denoise.py has the formula of each step.
 *
 * Blocks are FP32 (rows,columns), in levels of the plane. They start at its top left, and what is left over
 * at its right and bottom belongs to the last. The structures are in host memory.
 */
#ifndef UNHAZE_DENOISE_H
#define UNHAZE_DENOISE_H

#include "unhaze.h"

/* A plane of a frame, with the same plane of the frame before it. Widths count samples, not pixels. */
typedef struct {
  void *now, *before;
  int32_t pitch, before_pitch; /* bytes from one row to the next */
  int32_t sample_bytes;        /* 1 or 2 for whole levels; 4 for FP32 */
  int32_t width, height, block_width, block_height; /* a block's width is even */
} unhaze_planes;

/* The sums of each whole block's changes, and of their magnitudes. A block has at most 16 rows. */
UNHAZE_API unhaze_status unhaze_compare_blocks(const unhaze_planes* planes, float* shift, float* spread,
                                               unhaze_stream stream);

/* Draws `now` towards `before`, in place. A weight is from 0 to 1. */
UNHAZE_API unhaze_status unhaze_hold_still(const unhaze_planes* planes, const float* weight,
                                           const float* limit, unhaze_stream stream);

#ifdef __cplusplus
inline bool unhaze_planes_are_sound(const unhaze_planes* p) {
  return p && p->now && p->before && p->block_width > 0 && p->block_width % 2 == 0 && p->block_height > 0 &&
         p->block_height <= 16 && p->width >= p->block_width && p->height >= p->block_height &&
         (p->sample_bytes == 1 || p->sample_bytes == 2 || p->sample_bytes == 4) &&
         p->pitch >= int64_t(p->width) * p->sample_bytes &&
         p->before_pitch >= int64_t(p->width) * p->sample_bytes;
}
#endif

#endif

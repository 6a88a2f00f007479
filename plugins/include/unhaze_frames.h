/* Guided mode's steps around the network. unhaze/picture has the formula of each.
 *
 * Pictures are FP32 (N,3,H,W), RGB in [0, 1]. No side is longer than 8192. The structures are in host memory
 * and are read before the call returns.
 */
#ifndef UNHAZE_FRAMES_H
#define UNHAZE_FRAMES_H

#include "unhaze.h"

typedef enum {
  UNHAZE_I420 = 0, /* 8-bit planes Y, U and V; both sides are even */
  UNHAZE_NV12 = 1, /* the same, with U and V interleaved in the second plane */
  UNHAZE_BGR8 = 2, /* one plane */
  UNHAZE_BGR16 = 3,
  UNHAZE_RGB8 = 4,
  UNHAZE_I420_10 = 5,     /* I420 with 10 bits, in the low bits of 16; on the CPU alone */
  UNHAZE_PLANAR8 = 6,     /* planes R, G and B */
  UNHAZE_PLANAR_FLOAT = 7 /* the same in FP32, from 0 to 1; results are clipped but not rounded */
} unhaze_layout;

typedef struct {
  void* planes[3];
  int32_t pitches[3]; /* bytes from one row to the next */
  int32_t layout, width, height;
  float to_rgb[3][4], to_yuv[3][4]; /* affine, between YUV levels and RGB in [0, 1]; unused for BGR */
} unhaze_frame;

/* FP32 planes of height x width, where the kernel can read them. `offset` has three: R, G and B. Plain maps
 * have three of `gain` too, and no `luma_gain`. The others have one of each, a tone, and the formula's
 * limits. */
typedef struct {
  const float *gain, *offset, *luma_gain;
  int32_t height, width;
  float tone, strength;
} unhaze_maps;

/* The constants of unhaze/picture/formula.py. A YUV frame's luma is its own Y. */
typedef struct {
  float luma[3], toe, white, shoulder, fade;
} unhaze_formula;

/* Averages each of `count` frames, of any sizes and layouts, by area to a picture of height x width. */
UNHAZE_API unhaze_status unhaze_shrink_frames(int64_t count, int64_t height, int64_t width,
                                              const unhaze_frame* frames, float* pictures,
                                              unhaze_stream stream);

/* The guided fit from the network's input to its output, as FP32 (N,H,W,6): the whole gains of R, G and B,
 * then their offsets. They are NaN where the output is not finite. */
UNHAZE_API size_t unhaze_fit_maps_workspace(int64_t count, int64_t height, int64_t width);
UNHAZE_API unhaze_status unhaze_fit_maps(int64_t count, int64_t height, int64_t width, int32_t radius,
                                         float eps, const float* hazy, const float* output, float* maps,
                                         void* workspace, unhaze_stream stream);

/* Enlarges maps[i] to the size of sources[i], and applies them. targets[i] has the same size and layout, and
 * overlaps no source. */
UNHAZE_API unhaze_status unhaze_apply_maps(int64_t count, const unhaze_maps* maps,
                                           const unhaze_frame* sources, const unhaze_frame* targets,
                                           const unhaze_formula* formula, unhaze_stream stream);

#endif

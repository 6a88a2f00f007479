/* The CPU's vector kernels: guided mode's steps, and the networks' fused modules.
 * See docs/internals/cpu-kernels.md.
 *
 * There is one library for each instruction set, with these same functions. They take host memory, allocate
 * nothing, keep no state, and return when their work is done. Workspaces are as in unhaze.h, but may have any
 * alignment.
 */
#ifndef UNHAZE_CPU_H
#define UNHAZE_CPU_H

#include "unhaze_denoise.h"
#include "unhaze_frames.h"

/* The instruction sets that this processor runs and that have a library, fastest first, between spaces.
 * Ask the last one's library, which every processor of its architecture can load. */
UNHAZE_API const char* unhaze_cpu_instruction_sets(void);

/* A picture is FP32 (3,height,width), RGB in [0, 1]. Gains, less 1, and offsets have that shape.
 * A frame may have any address and pitch, and no side is longer than 8192. */

/* Averages a frame by area. */
UNHAZE_API size_t unhaze_cpu_shrink_workspace(int64_t height, int64_t width, const unhaze_frame* frame);
UNHAZE_API unhaze_status unhaze_cpu_shrink(int64_t height, int64_t width, const unhaze_frame* frame,
                                           float* picture, void* workspace);

/* The pixel under the centre of each of the picture's. What comes of YUV is not clipped. */
UNHAZE_API size_t unhaze_cpu_sample_workspace(int64_t height, int64_t width, const unhaze_frame* frame);
UNHAZE_API unhaze_status unhaze_cpu_sample(int64_t height, int64_t width, const unhaze_frame* frame,
                                           float* picture, void* workspace);

/* The guided fit from the network's input to its output. The maps are NaN where the output is not finite. */
UNHAZE_API size_t unhaze_cpu_fit_workspace(int64_t height, int64_t width, int32_t radius);
UNHAZE_API unhaze_status unhaze_cpu_fit(int64_t height, int64_t width, int32_t radius, float eps,
                                        const float* hazy, const float* output, float* gain, float* offset,
                                        void* workspace);

/* `unhaze_compare_blocks` for one to three planes of one shape, whose sums are added up. The sides of a block
 * are multiples of 8. */
typedef struct {
  unhaze_planes planes[3];
  int32_t count;
  float *shift, *spread;
} unhaze_comparison;

/* Enlarges maps to the size of `source`, and applies them. `target` has the same size and layout, and does
 * not overlap it. A `comparison`, unless null, is of the target's planes, and is made on the way. */
UNHAZE_API size_t unhaze_cpu_apply_workspace(const unhaze_maps* maps, const unhaze_frame* source,
                                             const unhaze_comparison* comparison);
UNHAZE_API unhaze_status unhaze_cpu_apply(const unhaze_maps* maps, const unhaze_frame* source,
                                          const unhaze_comparison* comparison, const unhaze_frame* target,
                                          const unhaze_formula* formula, void* workspace);

/* `unhaze_hold_still`, whose result goes to `before` too, where the next frame needs it. */
UNHAZE_API size_t unhaze_cpu_hold_still_workspace(const unhaze_planes* planes);
UNHAZE_API unhaze_status unhaze_cpu_hold_still(const unhaze_planes* planes, const float* weight,
                                               const float* limit, void* workspace);

/* For each square of `cell` pixels a side, which divides the picture's: the means, the least and the greatest
 * of seven signals, as (21,height/cell,width/cell). They are R, G, B, luma by its three `shares`, R and B
 * less luma, and luma's distance from its mean over 3 x 3 pixels, with the border repeated. */
enum { UNHAZE_CELL_CHANNELS = 21 };
UNHAZE_API size_t unhaze_cpu_cell_statistics_workspace(int64_t height, int64_t width, int64_t cell);
UNHAZE_API unhaze_status unhaze_cpu_cell_statistics(int64_t height, int64_t width, int64_t cell,
                                                    const float* shares, const float* picture,
                                                    float* statistics, void* workspace);

/* From those statistics, what the airlight head gives its U-Net, and the maps that it makes of the U-Net's
 * outputs. Each is (channels,rows,columns). */
enum { UNHAZE_AIRLIGHT_INPUTS = 16, UNHAZE_AIRLIGHT_OUTPUTS = 9, UNHAZE_AIRLIGHT_MAPS = 7 };
UNHAZE_API size_t unhaze_cpu_airlight_summary_workspace(int64_t rows, int64_t columns);
UNHAZE_API unhaze_status unhaze_cpu_airlight_summary(int64_t rows, int64_t columns, const float* statistics,
                                                     float* summary, void* workspace);
UNHAZE_API size_t unhaze_cpu_airlight_head_workspace(int64_t rows, int64_t columns);
UNHAZE_API unhaze_status unhaze_cpu_airlight_head(int64_t rows, int64_t columns, const float* statistics,
                                                  const float* outputs, float* maps, void* workspace);

/* The modules of unhaze_fused.h, in FP32 and for any number of channels. */
typedef enum {
  UNHAZE_FOURIER_MIX = 0,
  UNHAZE_CHANNEL_MIX = 1,
  UNHAZE_SEMANTIC_BRIDGE = 2,
  UNHAZE_FEED_FORWARD = 3,
  UNHAZE_STATE_SPACE = 4
} unhaze_module_kind;

/* Each of the module's own inputs, in the order of unhaze_fused.h, and how many elements it has. */
typedef struct {
  const void* data;
  int64_t count;
} unhaze_array;

typedef struct {
  int32_t kind, states; /* `states` is for UNHAZE_STATE_SPACE alone */
  int64_t batch, height, width, channels;
  unhaze_array inputs[4];
  unhaze_array vectors, matrices; /* as `CpuPacker` in unhaze/kernels/packing.py lays them out */
} unhaze_module;

/* The caller's thread pool: `run` calls task(data, i) for each i below `count`, and waits for them all. */
typedef struct {
  void (*run)(const void* pool, void (*task)(void* data, size_t i), size_t count, void* data);
  const void* pool;
} unhaze_threads;

/* With null `threads`, all the work is done on the calling thread. */
UNHAZE_API size_t unhaze_cpu_module_workspace(const unhaze_module* module);
UNHAZE_API unhaze_status unhaze_cpu_module(const unhaze_module* module, const unhaze_threads* threads,
                                           float* output, void* workspace);

/* A convolution of one FP32 picture, (pixels,inputs), whatever its stride and padding. `sources` is int32
 * (rows,taps): the pixel under each tap, or -1 for zeros. A row makes one or more pixels of the output, as a
 * pixel shuffle needs, and int32 `targets`, (rows,parts), has their places. `bias` has the output's shape,
 * (rows x parts,outputs). The weights are (parts,panels,taps,inputs,UNHAZE_PANEL), filled up with zeros. */
enum { UNHAZE_PANEL = 16 };
typedef struct {
  int64_t pixels, taps, inputs, outputs;
  unhaze_array sources, targets, panels, bias;
} unhaze_convolution;

UNHAZE_API size_t unhaze_cpu_convolve_workspace(const unhaze_convolution* layer);
UNHAZE_API unhaze_status unhaze_cpu_convolve(const unhaze_convolution* layer, const float* picture,
                                             float* output, void* workspace);

#endif

#include "common.cuh"

namespace unhaze {

unhaze_status check_sizes(std::initializer_list<int64_t> sizes) {
  double elements = 1;
  for (const int64_t size : sizes) {
    if (size < 1) return fail(UNHAZE_BAD_ARGUMENT, "a size is below 1");
    if (size >= 1 << 30) return fail(UNHAZE_TOO_LARGE, "a size is 2^30 or more");
    elements *= double(size);
  }
  return elements < 0x1p40 ? UNHAZE_OK : fail(UNHAZE_TOO_LARGE, "a tensor has 2^40 elements or more");
}

unhaze_status fill_with_zeros(void* memory, size_t bytes, unhaze_stream stream) {
  const cudaError_t error = cudaMemsetAsync(memory, 0, bytes, static_cast<cudaStream_t>(stream));
  return error == cudaSuccess ? UNHAZE_OK : fail(UNHAZE_LAUNCH_FAILED, cudaGetErrorString(error));
}

}  // namespace unhaze

const char* unhaze_last_error(void) { return unhaze::last_error; }

int unhaze_runs_on_host(void) {
#ifdef __CUDACC__
  return 0;
#else
  return 1;
#endif
}

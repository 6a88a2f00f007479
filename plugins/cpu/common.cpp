// Errors, and the choice of an instruction set.
#include "frames.h"

#ifdef __x86_64__
#include <cpuid.h>

const bool unhaze::is_amd = [] {
  unsigned maker;
  return __get_cpuid_max(0, &maker) && maker == signature_AMD_ebx;
}();
#else
const bool unhaze::is_amd = false;
#endif

const char* unhaze_last_error() { return unhaze::last_error; }

int unhaze_runs_on_host() { return 1; }

const char* unhaze_cpu_instruction_sets() {
#ifdef __aarch64__
  return "neon";
#else
  // These are the features that CMakeLists.txt compiles each library for.
  const auto has = xsimd::available_architectures();
  const xsimd::x86_cpu_features scalar;  // a hypervisor may show AVX2 and hide these
  if (!(has.avx2 && has.fma3_avx2 && scalar.bmi1() && scalar.bmi2())) return "sse2";
  return has.avx512bw && has.avx512dq && has.avx512cd ? "avx512 avx2 sse2" : "avx2 sse2";
#endif
}

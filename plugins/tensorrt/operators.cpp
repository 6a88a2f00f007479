// One row for each plugin. The name is the ONNX node's type, and the ports are in the node's order.
#include "operators.h"

#include <tuple>

#include "unhaze_fused.h"
#include "unhaze_operators.h"

namespace unhaze::plugins {
namespace {

Port element(std::string_view shape) { return {Port::kElement, shape}; }
Port fp32(std::string_view shape) { return {Port::kFloat32, shape}; }
Port int32(std::string_view shape) { return {Port::kInt32, shape}; }

// A real picture's spectrum has F columns, and S channels: the real parts, then the imaginary ones.
constexpr Rule kSpectrumColumns{'F', 'W', 1, 2, 1}, kSpectrumChannels{'S', 'C', 2};

// Hands out a C function's arguments in order. Its pointers to const are the inputs.
struct Arguments {
  const char* letters;
  const void* const* inputs;
  void* const* others;
  const Call& call;

  template <typename T>
  T next() {
    if constexpr (std::is_same_v<T, unhaze_dtype>) {
      return call.dtype;
    } else if constexpr (std::is_same_v<T, int64_t>) {
      return call[*letters++];
    } else if constexpr (std::is_const_v<std::remove_pointer_t<T>>) {
      return static_cast<T>(*inputs++);
    } else {
      return static_cast<T>(*others++);
    }
  }
};

// `letters` name the lengths that the function takes. A kernel has one output.
template <typename Result, typename... Parameters>
auto bound(Result (*function)(Parameters...), const char* letters, bool has_workspace = true) {
  return [=](const Call& call) {
    void* const others[] = {call.out, has_workspace ? call.workspace : call.stream, call.stream};
    Arguments arguments{letters, call.in, others, call};
    return std::apply(function, std::tuple{arguments.next<Parameters>()...});  // braces keep the order
  };
}

#define KERNEL(name, letters) bound(name##_workspace, letters), bound(name, letters)

}  // namespace

const std::vector<Operator>& operators() {
  const Port picture = element("BHWC"), vectors = fp32("V"), matrices = element("M");
  // Never freed: a plugin may outlive our static objects.
  static const auto& table = *new std::vector<Operator>{
      {"UnhazeBiWkv",
       {element("BTC"), element("BTC"), fp32("C"), fp32("C"), int32("T")},
       element("BTC"),
       KERNEL(unhaze_bi_wkv, "BTC")},
      {"UnhazeDeformShift",
       {picture, element("BHW8")},
       picture,
       nullptr,
       bound(unhaze_deform_shift, "BHWC", false)},
      {"UnhazeRfft2",
       {picture},
       fp32("BHFS"),
       KERNEL(unhaze_rfft2, "BHWC"),
       {},
       {kSpectrumColumns, kSpectrumChannels}},
      {"UnhazeIrfft2",
       {element("BHFS")},
       picture,
       KERNEL(unhaze_irfft2, "BHWC"),
       {{"width", 'W'}},
       {{'C', 'S', 1, 2}, kSpectrumColumns, kSpectrumChannels}},
      {"UnhazeSelectiveScan",
       {element("BHWD"), element("BHWKD"), fp32("KDN"), element("BHWKN"), element("BHWKN"), fp32("KD"),
        fp32("KD")},
       element("BHWD"),
       KERNEL(unhaze_selective_scan, "BHWDKN")},

      // The fused modules, which end with their packed weights.
      {"UnhazeFourierMix",
       {picture, fp32("S"), fp32("S"), int32("T"), vectors, matrices},
       picture,
       KERNEL(unhaze_fourier_mix, "BHWCTVM"),
       {},
       {kSpectrumChannels}},
      {"UnhazeChannelMix", {picture, vectors, matrices}, picture, KERNEL(unhaze_channel_mix, "BHWCVM")},
      {"UnhazeSemanticBridge",
       {picture, picture, vectors, matrices},
       picture,
       KERNEL(unhaze_semantic_bridge, "BHWCVM")},
      {"UnhazeFeedForward", {picture, vectors, matrices}, picture, KERNEL(unhaze_feed_forward, "BHWCVM")},
      {"UnhazeStateSpace",
       {picture, vectors, matrices},
       picture,
       KERNEL(unhaze_state_space, "BHWCNVM"),
       {{"states", 'N'}}},
  };
  return table;
}

}  // namespace unhaze::plugins

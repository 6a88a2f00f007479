// The two ways in which a host gets the plugins: by only loading this library, or by calling getCreators.
//
// The library does not link TensorRT. It finds the one that the process has, so it builds from headers alone
// and serves the full runtime, the lean one and TensorRT-RTX, from a system package or from a wheel.
#include <dlfcn.h>

#include <atomic>
#include <cstdio>
#include <mutex>

#include "plugin.h"

namespace unhaze::plugins {
namespace {

using namespace nvinfer1;

std::atomic<ILoggerFinder*> logger_finder{nullptr};

// The registry's and the logger's methods moved in TensorRT 11, and likewise in TensorRT-RTX by 1.6.
void* open_rtx(int flags) {
  void* library = UNHAZE_TENSORRT_MAJOR == 11 ? dlopen("libtensorrt_rtx.so.1", flags) : nullptr;
  const auto minor =
      reinterpret_cast<int32_t (*)()>(library ? dlsym(library, "getInferLibMinorVersion") : nullptr);
  return minor && minor() >= 6 ? library : nullptr;
}

void* open_tensorrt() {
  const std::string suffix = ".so." + std::to_string(UNHAZE_TENSORRT_MAJOR);
  // A library that the process has already comes first.
  for (const int flags : {RTLD_LAZY | RTLD_NOLOAD, RTLD_LAZY}) {
    for (const char* name : {"libnvinfer", "libnvinfer_lean"}) {
      if (void* library = dlopen((name + suffix).c_str(), flags)) return library;
    }
    if (void* library = open_rtx(flags)) return library;
  }
  return nullptr;
}

// Calls one of TensorRT's functions, or gives null if there is no TensorRT of our major version.
template <typename Result>
Result* ask_tensorrt(const char* name) {
  static void* const library = open_tensorrt();
  const auto function = reinterpret_cast<Result* (*)()>(library ? dlsym(library, name) : nullptr);
  return function ? function() : nullptr;
}

// Never freed: TensorRT's registries may outlive our static objects.
const std::vector<IPluginCreatorInterface*>& creators() {
  static const auto* all = [] {
    auto* made = new std::vector<IPluginCreatorInterface*>;
    for (const Operator& op : operators()) made->push_back(new_creator(op));
    return made;
  }();
  return *all;
}

IPluginRegistry* register_creators() {
  auto* registry = ask_tensorrt<IPluginRegistry>("getPluginRegistry");
  if (!registry) return nullptr;
  for (IPluginCreatorInterface* creator : creators()) registry->registerCreator(*creator, "");
  return registry;
}

IPluginRegistry* const registered_in = register_creators();

}  // namespace

void log_error(const std::string& message) {
  ILoggerFinder* finder = logger_finder;
  if (ILogger* logger = finder ? finder->findLogger() : ask_tensorrt<ILogger>("getLogger")) {
    logger->log(ILogger::Severity::kERROR, message.c_str());
  } else {
    std::fprintf(stderr, "%s\n", message.c_str());
  }
}

}  // namespace unhaze::plugins

UNHAZE_API void setLoggerFinder(nvinfer1::ILoggerFinder* finder) { unhaze::plugins::logger_finder = finder; }

UNHAZE_API nvinfer1::IPluginCreatorInterface* const* getCreators(int32_t& count) {
  using namespace unhaze::plugins;
  // The caller is about to register them, which fails if loading the library has done so already.
  static std::once_flag withdrawn;
  std::call_once(withdrawn, [] {
    if (!registered_in) return;
    for (auto* creator : creators()) registered_in->deregisterCreator(*creator);
  });
  count = int32_t(creators().size());
  return creators().data();
}

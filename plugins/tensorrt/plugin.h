// What the plugins and the library that registers them need of each other.
#pragma once

#include <NvInferRuntime.h>

#include "operators.h"

namespace unhaze::plugins {

nvinfer1::IPluginCreatorInterface* new_creator(const Operator& op);

// Reports through TensorRT's logger, or on stderr if there is none.
void log_error(const std::string& message);

}  // namespace unhaze::plugins

// The fused modules, convolutions and the heads on cells as ONNX Runtime's custom operators.
//
// Its wheels have no headers, so this states the little of its C ABI that is needed. That ABI only ever grows
// at its end, and version 17 is in every release that unhaze supports.
#include <algorithm>
#include <cstdlib>
#include <iterator>

#include "unhaze_cpu.h"

#define RETURN_IF_FAILED(call) \
  if (Status* status = (call)) return status

namespace {

constexpr uint32_t kApiVersion = 17;
constexpr int kFloat = 1, kInt32 = 6, kFailed = 1;

struct Status;

// The place of each function in `OrtApi`, which is a table of them.
enum Function {
  kCreateStatus = 0,
  kCreateCustomOpDomain = 26,
  kCustomOpDomainAdd = 27,
  kAddCustomOpDomain = 28,
  kGetTensorMutableData = 51,
  kGetDimensionsCount = 61,
  kGetDimensions = 62,
  kGetTensorShapeElementCount = 64,
  kGetTensorTypeAndShape = 65,
  kKernelInfoGetAttributeInt64 = 86,
  kKernelContextGetInput = 90,
  kKernelContextGetOutput = 91,
  kReleaseTensorTypeAndShapeInfo = 99,
  kKernelContextParallelFor = 274,
};

void* const* api = nullptr;

template <typename Result = Status*, typename... Arguments>
Result call(Function function, Arguments... arguments) {
  return reinterpret_cast<Result (*)(Arguments...)>(api[function])(arguments...);
}

Status* failure(const char* why) { return call(kCreateStatus, kFailed, why); }

struct Operator;

struct Kernel {
  const Operator* op;
  int64_t attribute;
};

Status* create_kernel(const Operator* op, const void*, const void* node, Kernel** kernel);
Status* compute_module(Kernel* kernel, void* context);
Status* compute_statistics(Kernel* kernel, void* context);
Status* compute_airlight(Kernel* kernel, void* context);
Status* compute_convolution(Kernel* kernel, void* context);

// `OrtCustomOp`, followed by what tells ours apart.
struct Operator {
  struct Functions {
    uint32_t version = kApiVersion;
    void* create_kernel_without_status = nullptr;
    const char* (*name)(const Operator*) = [](const Operator* op) { return op->name; };
    const char* (*provider)(const Operator*) = [](const Operator*) { return "CPUExecutionProvider"; };
    int (*input_type)(const Operator*, size_t) = [](const Operator* op, size_t i) {
      return op->tables >> i & 1 ? kInt32 : kFloat;
    };
    size_t (*input_count)(const Operator*) = [](const Operator* op) { return op->inputs; };
    int (*output_type)(const Operator*, size_t) = [](const Operator*, size_t) { return kFloat; };
    size_t (*output_count)(const Operator*) = [](const Operator*) { return size_t(1); };
    void* compute_without_status = nullptr;
    void (*destroy_kernel)(void*) = std::free;
    // Zero says that each input and output is required, and in the provider's own memory.
    int (*input_characteristic)(const Operator*, size_t) = zero;
    int (*output_characteristic)(const Operator*, size_t) = zero;
    int (*input_memory)(const Operator*, size_t) = zero;
    void* variadic_inputs_and_outputs[4] = {};
    Status* (*create)(const Operator*, const void*, const void*, Kernel**) = create_kernel;
    Status* (*run)(Kernel*, void*) = compute_module;
    void* infer_shape = nullptr;  // our graphs state every shape
    void* first_and_last_opset[2] = {};

    static int zero(const Operator*, size_t) { return 0; }
  } functions;
  const char* name;
  size_t inputs;  // of which a module's last two are `vectors` and `matrices`
  unhaze_module_kind kind = {};
  const char* attribute = nullptr;
  unsigned tables = 0;  // a bit for each input that is int32
};

const Operator kOperators[] = {
    {{}, "UnhazeFourierMix", 6, UNHAZE_FOURIER_MIX, nullptr, 0b1000},
    {{}, "UnhazeChannelMix", 3, UNHAZE_CHANNEL_MIX},
    {{}, "UnhazeSemanticBridge", 4, UNHAZE_SEMANTIC_BRIDGE},
    {{}, "UnhazeFeedForward", 3, UNHAZE_FEED_FORWARD},
    {{}, "UnhazeStateSpace", 3, UNHAZE_STATE_SPACE, "states"},
    {.functions = {.run = compute_statistics},
     .name = "UnhazeCellStatistics",
     .inputs = 2,
     .attribute = "cell"},
    {{.run = compute_airlight}, "UnhazeAirlightSummary", 1},
    {{.run = compute_airlight}, "UnhazeAirlightHead", 2},
    {{.run = compute_convolution}, "UnhazeConvolution", 5, {}, "taps", 0b110},
};

Status* create_kernel(const Operator* op, const void*, const void* node, Kernel** kernel) {
  Kernel made{op, 0};
  if (op->attribute)
    RETURN_IF_FAILED(call(kKernelInfoGetAttributeInt64, node, op->attribute, &made.attribute));
  if (!(*kernel = static_cast<Kernel*>(std::malloc(sizeof made)))) return failure("out of memory");
  **kernel = made;
  return nullptr;
}

// `shape`, if given, gets a picture's four sizes, and stays as it is for a tensor of another rank.
Status* read_input(void* context, size_t index, unhaze_array& array, int64_t* shape = nullptr) {
  void *value, *description;
  size_t count = 0, rank = 0;
  RETURN_IF_FAILED(call(kKernelContextGetInput, context, index, &value));
  RETURN_IF_FAILED(call(kGetTensorMutableData, value, &array.data));
  RETURN_IF_FAILED(call(kGetTensorTypeAndShape, value, &description));
  Status* status = call(kGetTensorShapeElementCount, description, &count);
  if (!status) status = call(kGetDimensionsCount, description, &rank);
  if (!status && shape && rank == 4) status = call(kGetDimensions, description, shape, rank);
  call<void>(kReleaseTensorTypeAndShapeInfo, description);
  array.count = int64_t(count);
  return status;
}

// On the session's own threads, so that its thread count holds for our operators too.
void run_tasks(const void* context, void (*task)(void*, size_t), size_t count, void* data) {
  call(kKernelContextParallelFor, context, task, count, size_t(0), data);
}

// Calls fill(output, workspace). No `bytes` of workspace means that the kernel has refused its arguments.
Status* fill_output(void* context, const int64_t (&shape)[4], size_t bytes, auto fill) {
  if (!bytes) return failure(unhaze_last_error());
  void* value;
  float* output;
  RETURN_IF_FAILED(call(kKernelContextGetOutput, context, size_t(0), +shape, std::size(shape), &value));
  RETURN_IF_FAILED(call(kGetTensorMutableData, value, &output));
  void* workspace = std::malloc(bytes);
  if (!workspace) return failure("out of memory");
  const unhaze_status status = fill(output, workspace);
  std::free(workspace);
  return status ? failure(unhaze_last_error()) : nullptr;
}

Status* compute_module(Kernel* kernel, void* context) {
  const size_t own = kernel->op->inputs - 2;
  unhaze_module module{};
  int64_t shape[4] = {};
  for (size_t i = 0; i < own; ++i)
    RETURN_IF_FAILED(read_input(context, i, module.inputs[i], i ? nullptr : shape));
  RETURN_IF_FAILED(read_input(context, own, module.vectors));
  RETURN_IF_FAILED(read_input(context, own + 1, module.matrices));
  module.kind = kernel->op->kind;
  module.states = int32_t(std::clamp<int64_t>(kernel->attribute, 0, INT32_MAX));
  module.batch = shape[0], module.height = shape[1], module.width = shape[2], module.channels = shape[3];
  const unhaze_threads threads{run_tasks, context};
  return fill_output(context, shape, unhaze_cpu_module_workspace(&module), [&](float* output, void* room) {
    return unhaze_cpu_module(&module, &threads, output, room);
  });
}

Status* compute_statistics(Kernel* kernel, void* context) {
  unhaze_array pictures, shares;
  int64_t given[4] = {};
  RETURN_IF_FAILED(read_input(context, 0, pictures, given));
  RETURN_IF_FAILED(read_input(context, 1, shares));
  const int64_t batch = given[0], height = given[2], width = given[3], cell = kernel->attribute;
  if (given[1] != 3 || shares.count != 3 || cell < 1) return failure("the picture is not RGB in cells");
  const int64_t shape[] = {batch, UNHAZE_CELL_CHANNELS, height / cell, width / cell};
  const size_t bytes = unhaze_cpu_cell_statistics_workspace(height, width, cell);
  return fill_output(context, shape, bytes, [&](float* output, void* room) {
    unhaze_status status = UNHAZE_OK;
    for (int64_t i = 0; i < batch && !status; ++i) {
      status = unhaze_cpu_cell_statistics(height, width, cell, static_cast<const float*>(shares.data),
                                          static_cast<const float*>(pictures.data) + i * 3 * height * width,
                                          output + i * shape[1] * shape[2] * shape[3], room);
    }
    return status;
  });
}

// The head takes the U-Net's outputs after the statistics, and the summary takes only those.
Status* compute_airlight(Kernel* kernel, void* context) {
  const bool is_head = kernel->op->inputs == 2;
  unhaze_array statistics, outputs{};
  int64_t shape[4] = {};
  RETURN_IF_FAILED(read_input(context, 0, statistics, shape));
  if (is_head) RETURN_IF_FAILED(read_input(context, 1, outputs));
  const int64_t batch = shape[0], rows = shape[2], columns = shape[3], cells = rows * columns;
  if (shape[1] != UNHAZE_CELL_CHANNELS || outputs.count != is_head * batch * UNHAZE_AIRLIGHT_OUTPUTS * cells)
    return failure("the inputs are not those of the airlight head");
  shape[1] = is_head ? UNHAZE_AIRLIGHT_MAPS : UNHAZE_AIRLIGHT_INPUTS;
  const auto workspace = is_head ? unhaze_cpu_airlight_head_workspace : unhaze_cpu_airlight_summary_workspace;
  return fill_output(context, shape, workspace(rows, columns), [&](float* output, void* room) {
    unhaze_status status = UNHAZE_OK;
    for (int64_t i = 0; i < batch && !status; ++i, output += shape[1] * cells) {
      const auto own = [&](unhaze_array all) {
        return static_cast<const float*>(all.data) + i * (all.count / batch);
      };
      status = is_head ? unhaze_cpu_airlight_head(rows, columns, own(statistics), own(outputs), output, room)
                       : unhaze_cpu_airlight_summary(rows, columns, own(statistics), output, room);
    }
    return status;
  });
}

Status* compute_convolution(Kernel* kernel, void* context) {
  unhaze_array pictures;
  unhaze_convolution layer{};
  int64_t given[4] = {}, shape[4] = {};
  RETURN_IF_FAILED(read_input(context, 0, pictures, given));
  RETURN_IF_FAILED(read_input(context, 1, layer.sources));
  RETURN_IF_FAILED(read_input(context, 2, layer.targets));
  RETURN_IF_FAILED(read_input(context, 3, layer.panels));
  RETURN_IF_FAILED(read_input(context, 4, layer.bias, shape));
  if (shape[0] != 1) return failure("the bias is not one picture");
  layer.pixels = given[1] * given[2], layer.taps = kernel->attribute;
  layer.inputs = given[3], layer.outputs = shape[3], shape[0] = given[0];
  return fill_output(context, shape, unhaze_cpu_convolve_workspace(&layer), [&](float* output, void* room) {
    unhaze_status status = UNHAZE_OK;
    for (int64_t i = 0; i < shape[0] && !status; ++i) {
      const float* picture = static_cast<const float*>(pictures.data) + i * layer.pixels * layer.inputs;
      status = unhaze_cpu_convolve(&layer, picture, output + i * layer.bias.count, room);
    }
    return status;
  });
}

struct ApiBase {
  void* const* (*get_api)(uint32_t version);
};

struct Domain {
  void* handle = nullptr;
  Status* status;

  explicit Domain(const ApiBase* base) {
    api = base->get_api(kApiVersion);
    status = call(kCreateCustomOpDomain, "unhaze", &handle);
    for (const Operator& op : kOperators) {
      if (!status) status = call(kCustomOpDomainAdd, handle, &op);
    }
  }
};

}  // namespace

// What `SessionOptions.register_custom_ops_library` calls. A domain must outlive its sessions, so one serves
// them all. Python holds its lock during this call.
UNHAZE_API Status* RegisterCustomOps(void* options, const ApiBase* base) {
  static const Domain domain(base);
  return domain.status ? failure("our operators were refused")
                       : call(kAddCustomOpDomain, options, domain.handle);
}

// Puts a row of the table behind TensorRT's IPluginV3. A plugin's only state is its node's attributes.
#include "plugin.h"

#include <algorithm>
#include <cstring>

namespace unhaze::plugins {
namespace {

using namespace nvinfer1;

constexpr const char* kVersion = "1";
constexpr const char* kNamespace = "";
constexpr int32_t kSucceeded = 0, kFailed = -1;

Type from_tensorrt(DataType type) {
  if (type == DataType::kFLOAT) return Type::kFloat32;
  if (type == DataType::kHALF) return Type::kFloat16;
  return type == DataType::kINT32 ? Type::kInt32 : Type::kOther;
}

DataType to_tensorrt(Type type) {
  if (type == Type::kFloat16) return DataType::kHALF;
  return type == Type::kInt32 ? DataType::kINT32 : DataType::kFLOAT;
}

Tensor to_tensor(const PluginTensorDesc& desc) {
  return {from_tensorrt(desc.type), {desc.dims.d, desc.dims.d + std::max(desc.dims.nbDims, 0)}};
}

Tensor to_tensor(const DynamicPluginTensorDesc& dynamic) { return to_tensor(dynamic.desc); }

struct Symbols {
  const DimsExprs* inputs;
  IExprBuilder& builder;

  const IDimensionExpr* constant(int64_t value) const { return builder.constant(value); }
  const IDimensionExpr* axis(size_t input, size_t axis) const { return inputs[input].d[axis]; }
  const IDimensionExpr* apply(const Rule& rule, const IDimensionExpr* length) const {
    length = builder.operation(DimensionOperation::kPROD, *length, *constant(rule.times));
    length = builder.operation(DimensionOperation::kFLOOR_DIV, *length, *constant(rule.over));
    return builder.operation(DimensionOperation::kSUM, *length, *constant(rule.plus));
  }
};

class Plugin final : public IPluginV3,
                     public IPluginV3OneCore,
                     public IPluginV3OneBuild,
                     public IPluginV3OneRuntime {
 public:
  explicit Plugin(const Node& node) : node_(node), op_(*node.op), id_(op_.name) {
    for (size_t i = 0; i < node_.values.size(); ++i) {
      fields_.emplace_back(op_.attributes[i].name, &node_.values[i], PluginFieldType::kINT32, 1);
      id_ += " " + std::to_string(node_.values[i]);
    }
    collection_ = {int32_t(fields_.size()), fields_.data()};
  }

  IPluginCapability* getCapabilityInterface(PluginCapabilityType type) noexcept override {
    if (type == PluginCapabilityType::kBUILD) return static_cast<IPluginV3OneBuild*>(this);
    if (type == PluginCapabilityType::kRUNTIME) return static_cast<IPluginV3OneRuntime*>(this);
    return static_cast<IPluginV3OneCore*>(this);
  }

  IPluginV3* clone() noexcept override { return new Plugin(node_); }
  IPluginV3* attachToContext(IPluginResourceContext*) noexcept override { return clone(); }
  const PluginFieldCollection* getFieldsToSerialize() noexcept override { return &collection_; }

  const char* getPluginName() const noexcept override { return op_.name; }
  const char* getPluginVersion() const noexcept override { return kVersion; }
  const char* getPluginNamespace() const noexcept override { return kNamespace; }
  const char* getTimingCacheID() noexcept override { return id_.c_str(); }
  int32_t getNbOutputs() const noexcept override { return 1; }

  int32_t getOutputDataTypes(DataType* outputs, int32_t output_count, const DataType* inputs,
                             int32_t input_count) const noexcept override {
    if (!has_ports(input_count, output_count)) return kFailed;
    std::vector<Type> types(input_count);
    std::transform(inputs, inputs + input_count, types.begin(), from_tensorrt);
    *outputs = to_tensorrt(node_.output_type(types));
    return kSucceeded;
  }

  int32_t getOutputShapes(const DimsExprs* inputs, int32_t input_count, const DimsExprs*, int32_t,
                          DimsExprs* outputs, int32_t output_count, IExprBuilder& builder) noexcept override {
    if (!has_ports(input_count, output_count)) return kFailed;
    for (int32_t i = 0; i < input_count; ++i) {
      if (size_t(inputs[i].nbDims) != op_.inputs[i].shape.size()) {
        return report("input " + std::to_string(i) + " has the wrong number of axes");
      }
    }
    outputs->nbDims = 0;
    for (const char letter : op_.output.shape) {
      outputs->d[outputs->nbDims++] = node_.length(letter, Symbols{inputs, builder});
    }
    return kSucceeded;
  }

  bool supportsFormatCombination(int32_t position, const DynamicPluginTensorDesc* ports, int32_t,
                                 int32_t) noexcept override {
    std::vector<Type> types;
    for (int32_t i = 0; i <= position; ++i) types.push_back(from_tensorrt(ports[i].desc.type));
    return ports[position].desc.format == TensorFormat::kLINEAR && node_.accepts(types);
  }

  int32_t configurePlugin(const DynamicPluginTensorDesc* inputs, int32_t input_count,
                          const DynamicPluginTensorDesc* outputs, int32_t output_count) noexcept override {
    Call call;
    return bind(inputs, input_count, outputs, output_count, call);
  }

  size_t getWorkspaceSize(const DynamicPluginTensorDesc* inputs, int32_t input_count,
                          const DynamicPluginTensorDesc* outputs,
                          int32_t output_count) const noexcept override {
    Call call;
    return bind(inputs, input_count, outputs, output_count, call) == kSucceeded ? node_.workspace(call) : 0;
  }

  int32_t onShapeChange(const PluginTensorDesc* inputs, int32_t input_count, const PluginTensorDesc* outputs,
                        int32_t output_count) noexcept override {
    Call call;
    return bind(inputs, input_count, outputs, output_count, call);
  }

  int32_t enqueue(const PluginTensorDesc* input_descs, const PluginTensorDesc* output_descs,
                  const void* const* inputs, void* const* outputs, void* workspace,
                  cudaStream_t stream) noexcept override {
    Call call;
    if (bind(input_descs, op_.inputs.size(), output_descs, 1, call)) return kFailed;
    call.in = inputs;
    call.out = *outputs;
    call.workspace = workspace;
    call.stream = stream;
    return op_.launch(call) == UNHAZE_OK ? kSucceeded : report(unhaze_last_error());
  }

 private:
  int32_t report(const std::string& fault) const {
    log_error(std::string(op_.name) + ": " + fault);
    return kFailed;
  }

  bool has_ports(size_t inputs, size_t outputs) const {
    if (inputs == op_.inputs.size() && outputs == 1) return true;
    report("it has the wrong number of inputs or outputs");
    return false;
  }

  template <typename Desc>
  int32_t bind(const Desc* inputs, size_t input_count, const Desc* outputs, size_t output_count,
               Call& call) const {
    std::vector<Tensor> tensors;
    for (size_t i = 0; i < input_count; ++i) tensors.push_back(to_tensor(inputs[i]));
    for (size_t i = 0; i < output_count; ++i) tensors.push_back(to_tensor(outputs[i]));
    const std::string fault = node_.bind(tensors, call);
    return fault.empty() ? kSucceeded : report(fault);
  }

  const Node node_;
  const Operator& op_;
  std::string id_;
  std::vector<PluginField> fields_;  // these point into node_
  PluginFieldCollection collection_;
};

// The ONNX parser passes 32 bits, and NumPy's default integers have 64.
bool read_integer(const PluginField& field, int32_t& value) {
  if (!field.data || field.length != 1) return false;
  if (field.type == PluginFieldType::kINT32) {
    std::memcpy(&value, field.data, sizeof value);
    return true;
  }
  if (field.type != PluginFieldType::kINT64) return false;
  int64_t wide;
  std::memcpy(&wide, field.data, sizeof wide);
  value = int32_t(wide);
  return value == wide;
}

class Creator final : public IPluginCreatorV3One {
 public:
  explicit Creator(const Operator& op) : op_(op) {
    for (const Attribute& attribute : op.attributes) {
      fields_.emplace_back(attribute.name, nullptr, PluginFieldType::kINT32, 1);
    }
    collection_ = {int32_t(fields_.size()), fields_.data()};
  }

  const PluginFieldCollection* getFieldNames() noexcept override { return &collection_; }
  const char* getPluginName() const noexcept override { return op_.name; }
  const char* getPluginVersion() const noexcept override { return kVersion; }
  const char* getPluginNamespace() const noexcept override { return kNamespace; }

  IPluginV3* createPlugin(const char*, const PluginFieldCollection* fields, TensorRTPhase) noexcept override {
    const PluginField* first = fields ? fields->fields : nullptr;
    const PluginField* end = first ? first + fields->nbFields : nullptr;
    Node node{&op_, {}};
    for (const Attribute& attribute : op_.attributes) {
      const PluginField* field = std::find_if(first, end, [&](const PluginField& given) {
        return given.name && !std::strcmp(given.name, attribute.name);
      });
      if (field == end || !read_integer(*field, node.values.emplace_back())) {
        log_error(std::string(op_.name) + ": it needs one integer in the attribute " + attribute.name);
        return nullptr;
      }
    }
    return new Plugin(node);
  }

 private:
  const Operator& op_;
  std::vector<PluginField> fields_;
  PluginFieldCollection collection_;
};

}  // namespace

IPluginCreatorInterface* new_creator(const Operator& op) { return new Creator(op); }

}  // namespace unhaze::plugins

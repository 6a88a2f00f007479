// Runs a node through the plugins' table alone, which needs no TensorRT.
#include "driver.h"
#include "node.cpp"
#include "operators.cpp"

using namespace unhaze::plugins;

namespace {

template <typename Item, typename Show>
std::string json_list(const std::vector<Item>& items, Show show) {
  std::string list;
  for (const Item& item : items) list += (list.empty() ? "[" : ", [") + show(item) + "]";
  return "[" + list + "]";
}

std::string quote(std::string_view text) { return '"' + std::string(text) + '"'; }
std::string quote(const char& letter) { return quote({&letter, 1}); }

}  // namespace

// The table as JSON, with each struct as a list of its members.
extern "C" const char* describe_table() {
  using std::to_string;
  const auto port = [](const Port& p) { return to_string(p.kind) + ", " + quote(p.shape); };
  const auto attribute = [](const Attribute& a) { return quote(a.name) + ", " + quote(a.letter); };
  const auto rule = [](const Rule& r) {
    return quote(r.letter) + ", " + quote(r.from) + ", " + to_string(r.times) + ", " + to_string(r.over) +
           ", " + to_string(r.plus);
  };
  static const std::string table = json_list(operators(), [&](const Operator& op) {
    return quote(op.name) + ", " + json_list(op.inputs, port) + ", " +
           json_list(std::vector{op.output}, port) + ", " + json_list(op.attributes, attribute) + ", " +
           json_list(op.rules, rule);
  });
  return table.c_str();
}

std::string run(const Request& request) {
  const auto op = std::find_if(operators().begin(), operators().end(),
                               [&](const Operator& row) { return row.name == std::string(request.op_type); });
  if (op == operators().end()) return "there is no such plugin";
  Node node{&*op, {}};
  for (const Attribute& attribute : op->attributes) {
    const auto names = request.attribute_names, end = names + request.attribute_count;
    const auto found = std::find(names, end, std::string(attribute.name));
    if (found == end) return std::string("it needs one integer in the attribute ") + attribute.name;
    node.values.push_back(request.attribute_values[found - names]);
  }

  const Type types[] = {Type::kFloat32, Type::kFloat16, Type::kOther, Type::kInt32};
  std::vector<Tensor> tensors;
  std::vector<void*> pointers;
  for (int i = 0; i < request.input_count + request.output_count; ++i) {
    const Array& array = request.arrays[i];
    tensors.push_back({types[array.type], {array.shape, array.shape + array.rank}});
    pointers.push_back(array.data);
  }
  Call call;
  if (const std::string fault = node.bind(tensors, call); !fault.empty()) return fault;
  GuardedWorkspace workspace(node.workspace(call));
  call.in = pointers.data();
  call.out = pointers.back();
  call.workspace = workspace.data();
  if (op->launch(call) != UNHAZE_OK) return unhaze_last_error();
  return workspace.intact() ? "" : "it wrote past its workspace";
}

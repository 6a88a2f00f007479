// Checks a node's tensors against its row in the table.
#include "operators.h"

namespace unhaze::plugins {
namespace {

struct Numbers {
  const std::vector<Tensor>& tensors;

  int64_t constant(int64_t value) const { return value; }
  int64_t axis(size_t input, size_t axis) const { return tensors[input].shape[axis]; }
  int64_t apply(const Rule& rule, int64_t from) const { return from * rule.times / rule.over + rule.plus; }
};

size_t port_count(const Operator& op) { return op.inputs.size() + 1; }

const Port& port(const Operator& op, size_t index) {
  return index < op.inputs.size() ? op.inputs[index] : op.output;
}

std::string port_name(const Operator& op, size_t index) {
  return index < op.inputs.size() ? "input " + std::to_string(index) : "output 0";
}

// The first port that may be FP16 decides for the rest.
Type element_type(const Operator& op, const std::vector<Type>& types) {
  for (size_t i = 0; i < types.size() && i < port_count(op); ++i) {
    if (port(op, i).kind == Port::kElement && types[i] == Type::kFloat16) return Type::kFloat16;
    if (port(op, i).kind == Port::kElement) break;
  }
  return Type::kFloat32;
}

Type port_type(const Operator& op, size_t index, const std::vector<Type>& types) {
  const Port::Kind kind = port(op, index).kind;
  if (kind == Port::kElement) return element_type(op, types);
  return kind == Port::kInt32 ? Type::kInt32 : Type::kFloat32;
}

}  // namespace

bool Node::accepts(const std::vector<Type>& types) const {
  return !types.empty() && types.size() <= port_count(*op) &&
         types.back() == port_type(*op, types.size() - 1, types);
}

Type Node::output_type(const std::vector<Type>& types) const {
  return port_type(*op, op->inputs.size(), types);
}

std::string Node::bind(const std::vector<Tensor>& tensors, Call& call) const {
  if (tensors.size() != port_count(*op)) return "it has the wrong number of inputs or outputs";
  const auto wrong_shape = [&](size_t i) {
    return port_name(*op, i) + " does not have the static shape " + std::string(port(*op, i).shape);
  };

  std::vector<Type> types;
  for (size_t i = 0; i < tensors.size(); ++i) {
    types.push_back(tensors[i].type);
    if (!accepts(types)) return port_name(*op, i) + " has the wrong type";
    if (tensors[i].shape.size() != port(*op, i).shape.size()) return wrong_shape(i);
  }
  call.dtype = element_type(*op, types) == Type::kFloat16 ? UNHAZE_FLOAT16 : UNHAZE_FLOAT32;

  const Numbers numbers{tensors};
  for (size_t i = 0; i < values.size(); ++i) call.lengths[op->attributes[i].letter] = values[i];
  for (const Rule& rule : op->rules) {
    call.lengths[rule.letter] = length(rule.letter, numbers);
    if (call[rule.letter] != numbers.apply(rule, length(rule.from, numbers))) {
      return std::string("its length ") + rule.letter + " does not go with its length " + rule.from;
    }
  }
  for (size_t i = 0; i < tensors.size(); ++i) {
    for (size_t axis = 0; axis < tensors[i].shape.size(); ++axis) {
      const char letter = port(*op, i).shape[axis];
      call.lengths[letter] = length(letter, numbers);
      // A dynamic axis is -1. The workspace for the largest shape need not be enough for a smaller one.
      if (call[letter] < 1 || call[letter] != tensors[i].shape[axis]) return wrong_shape(i);
    }
  }
  return "";
}

}  // namespace unhaze::plugins

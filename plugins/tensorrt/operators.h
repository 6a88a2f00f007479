// Describes each plugin as data. Nothing here needs TensorRT, so it is tested where its headers are absent.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "unhaze.h"

namespace unhaze::plugins {

enum class Type { kFloat32, kFloat16, kInt32, kOther };

// An input or output. Each character of `shape` is one axis: a digit is a length, and a letter names one.
struct Port {
  // kElement: FP32 or FP16, but the same for all such ports of a node.
  enum Kind { kElement, kFloat32, kInt32 } kind;
  std::string_view shape;
};

// An integer attribute of the node, which gives a letter its value.
struct Attribute {
  const char* name;
  char letter;
};

// letter = from * times / over + plus, rounded down. `from` is an attribute, an input's axis, or ruled too.
struct Rule {
  char letter, from;
  int64_t times, over = 1, plus = 0;
};

// What a kernel is called with. Only `dtype` and the letters are set when its workspace is measured.
struct Call {
  unhaze_dtype dtype = UNHAZE_FLOAT32;
  std::array<int64_t, 128> lengths{};
  const void* const* in = nullptr;
  void *out = nullptr, *workspace = nullptr;
  unhaze_stream stream = nullptr;

  int64_t operator[](char letter) const { return lengths[letter]; }
};

struct Operator {
  const char* name;
  std::vector<Port> inputs;
  Port output;
  std::function<size_t(const Call&)> workspace;  // null if it needs none
  std::function<unhaze_status(const Call&)> launch;
  std::vector<Attribute> attributes = {};
  std::vector<Rule> rules = {};
};

const std::vector<Operator>& operators();

struct Tensor {
  Type type;
  std::vector<int64_t> shape;
};

// An operator with the values of its attributes, in the table's order.
struct Node {
  const Operator* op;
  std::vector<int32_t> values;

  // Whether a port, counted through the inputs and then the output, may have the last of `types`.
  // The types before it are those of the earlier ports.
  bool accepts(const std::vector<Type>& types) const;

  // `types` are those of the inputs.
  Type output_type(const std::vector<Type>& types) const;

  // Fills in `call` from the inputs and then the output. Returns what is wrong with them, or nothing.
  std::string bind(const std::vector<Tensor>& tensors, Call& call) const;

  size_t workspace(const Call& call) const { return op->workspace ? op->workspace(call) : 0; }

  // A letter's value, as a number or as TensorRT's symbol for one.
  // `lengths` has constant(value), axis(input, axis) and apply(rule, length).
  template <typename Lengths>
  auto length(char letter, const Lengths& lengths) const -> decltype(lengths.constant(0)) {
    if (letter >= '1' && letter <= '9') return lengths.constant(letter - '0');
    for (size_t i = 0; i < values.size(); ++i) {
      if (op->attributes[i].letter == letter) return lengths.constant(values[i]);
    }
    for (size_t i = 0; i < op->inputs.size(); ++i) {
      const size_t axis = op->inputs[i].shape.find(letter);
      if (axis != std::string_view::npos) return lengths.axis(i, axis);
    }
    for (const Rule& rule : op->rules) {
      if (rule.letter == letter) return lengths.apply(rule, length(rule.from, lengths));
    }
    return lengths.constant(0);
  }
};

}  // namespace unhaze::plugins

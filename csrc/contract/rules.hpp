// A signature's declaration, compiled.
#pragma once

#include <bitset>
#include <string>
#include <vector>

#include "contract/description.hpp"

namespace bridge {

inline constexpr int kAny = -1;

// Integer arithmetic or a comparison, in postfix order.
struct Expression {
  // api/declaration.cpp has the spellings, in this order.
  enum class Operator : uint8_t {
    kNumber,
    kName,
    kAdd,
    kSub,
    kMul,
    kDiv,
    kMod,
    kEq,
    kNe,
    kLt,
    kLe,
    kGt,
    kGe
  };
  struct Step {
    Operator what;
    int64_t operand;  // The number, or the dimension's index.
  };
  static constexpr int kMostOperands = 32;

  std::string text;
  std::vector<Step> steps;
};

// What a shape or its strides must look like.
struct Pattern {
  struct Item {
    enum Kind : uint8_t { kFree, kNumber, kName, kExpression } kind;
    int64_t value;  // The number, or an index into the dimensions or into `expressions`.
  };

  bool given = false;
  std::vector<Item> items;  // All but the one that stands for any number of axes.
  int rest_at = kAny;       // How many items come before that one, if there is one.
  int rest_name = kAny;
  std::vector<Expression> expressions;
  std::string text;

  int fixed_rank() const { return static_cast<int>(items.size()); }
  bool admits(int ndim) const { return rest_at < 0 ? ndim == fixed_rank() : ndim >= fixed_rank(); }
  int axis_of(int item, int ndim) const {
    return rest_at < 0 || item < rest_at ? item : item + ndim - fixed_rank();
  }
};

struct Parameter {
  enum Kind : uint8_t { kArray, kOutput, kDimension, kStream, kOther } kind;
  std::string name;
  int index;  // Into the specs for the first two kinds, and into the dimensions for the third.
};

// The rules for one array.
struct Spec {
  // These three are derived from its parameter.
  std::string name;
  int position;
  bool allocate;

  std::string dtypes_text;
  std::bitset<kMostDTypes> dtypes;
  const DType* only_dtype = nullptr;
  int dtype_like = kAny, shape_like = kAny;  // Indices of other arguments.
  Pattern shape, strides;
  bool packed;
  Order order;
  int order_rank;  // The one rank that `order` has, or kAny.
  uintptr_t align;
  dl::Device device;  // Either field may be kAny.
  bool writes, optional, exclusive, index_32;

  // False where the spec places the argument by itself: on the CPU, or on a numbered device.
  bool shares_device() const { return device.type != dl::kCpu && device.id < 0; }
};

struct Dimension {
  std::string text;  // "..." for axes that are shared without a name.
  bool is_tuple;
};

struct Rules {
  std::vector<Parameter> parameters;  // All of them, in the order that a call gives them.
  std::vector<Spec> specs;
  std::vector<Dimension> dimensions;
  std::vector<Expression> conditions;

  // Works out all that follows from those four, so that a bind visits only what uses a feature.
  void derive();
  std::vector<int> related, exclusive, outputs, written;  // Indices into `specs`.
  std::vector<int> filled;                                // The positions of the dimensions.
  int stream = kAny;                                      // The position of the stream.
  bool outputs_are_related = false;  // Whether a rule can depend on how a new output is laid out.

  int count() const { return static_cast<int>(specs.size()); }
};

}  // namespace bridge

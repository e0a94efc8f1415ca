// A signature's declaration, compiled.
#pragma once

#include <bitset>
#include <optional>
#include <string>
#include <vector>

#include "contract/description.hpp"

namespace bridge {

inline constexpr int kAny = -1;

struct Node {
  // api/declaration.cpp has the spellings, in this order.
  enum Kind : uint8_t {
    // clang-format off
    kNumber, kName, kProduct, kHasScalar, kHasArray, kAddress, kItemSize, kMultiprocessors,
    kAnd, kOr, kIf, kNextPowerOf2,
    kAdd, kSub, kMul, kMin, kMax, kDiv, kMod, kCeilDiv,
    kEq, kNe, kLt, kLe, kGt, kGe
    // clang-format on
  } kind;
  int64_t value;               // Of a leaf: the number, or the index of a dimension or a spec.
  std::vector<Node> operands;  // Two, from kAdd on.
};

// Integer arithmetic and logic, where zero is false.
struct Expression {
  std::string text;
  Node root;
  int scope = 0;  // Of a condition.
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
  enum Kind : uint8_t { kArray, kOutput, kScratch, kScalar, kDimension, kStream, kOther } kind;
  std::string name;
  int index;  // Into the specs for the first three kinds, and into the dimensions for the next two.
};

// The rules for one array, or for each item of a list.
struct Spec {
  // These four are derived from its parameter.
  std::string name;
  int position;
  bool allocate, scratch;

  int scope = 0;  // Above zero for a list.
  std::string dtypes_text;
  std::bitset<kMostDTypes> dtypes;
  const DType* only_dtype = nullptr;
  // Of each of these, the first that is present counts. They are indices of other specs, but for a
  // dtype parameter `dtype_like` has the complement of its dimension's.
  std::vector<int> dtype_like, shape_like, order_like;
  int depth = 0;  // It is planned after all that have less.
  Pattern shape, strides;
  bool packed;  // In `order`.
  Order order;
  int order_rank;  // The one rank that `order` has, or kAny.
  uintptr_t align;
  dl::Device device;  // Either field may be kAny.
  bool writes, optional, exclusive, index_32, copy, fills;
  bool strides_matter;  // Of a copy: whether another rule reads its strides.
  int choice = kAny;    // Of a copy that another rule may call for: its number among those.
  std::optional<Expression> wanted;  // Of an output on request.
  int count = kAny;                  // The dimension that says how many rows the kernel wrote.

  // False where the spec places the argument by itself: on the CPU, or on a numbered device.
  bool shares_device() const { return device.type != dl::kCpu && device.id < 0; }
};

struct Dimension {
  std::string text;  // "..." for axes that are shared without a name.
  enum Type : uint8_t { kInt, kTuple, kBool, kFloat, kDType } type;
  int scope = 0;          // Above zero for a name that has a value for each item of some lists.
  bool optional = false;  // Of a scalar parameter.
  bool is_count = false;  // Derived: whether the kernel reports it.

  bool is_tuple() const { return type == kTuple; }
};

// What is checked together: first all that is not a list, and then each set of tied lists, by item.
struct Scope {
  std::vector<int> members, related, exclusive, outputs, copies;  // Indices into the specs.
  std::vector<int> names, conditions;
  int choices = 0;
  bool outputs_are_related = false;  // Whether a rule can depend on how a new output is laid out.
};

struct Rules {
  std::vector<Parameter> parameters;  // All of them, in the order that a call gives them.
  std::vector<Spec> specs;
  std::vector<Dimension> dimensions;
  std::vector<Expression> conditions;

  // Works out all that follows from those four, so that a bind visits only what uses a feature.
  void derive();
  Scope single;
  std::vector<Scope> tied;                                // Scope 1 comes first.
  std::vector<int> allocated, returned, written, filled;  // Indices into `specs`.
  std::vector<int> scalars, received;  // The positions of the scalars, and of the dimensions.
  std::vector<int> counts;             // The dimensions that the kernel reports, in order.
  std::vector<int> named;              // Those that have a name, and are no parameter.
  int stream = kAny;                   // The position of the stream.
  int tuples = 0;                      // How many of the scalars are tuples.
  bool copies_to_separate = false;     // Whether an argument has both `copy` and `restrict`.

  int count() const { return static_cast<int>(specs.size()); }
  bool has_scratch() const { return allocated.size() != returned.size(); }
  bool has_lists() const { return !tied.empty(); }
};

}  // namespace bridge

// An operator: the types of its arguments, and the declared functions or kernels that serve it.
// torchbridge/_operator/records.py makes the records.
#pragma once

#include "api/kernels.hpp"

namespace bridge {

// One of a schema's types.
struct ArgumentType {
  explicit ArgumentType(const Record& record);
  ArgumentType item() const;  // Of a list.

  enum Kind : uint8_t { kTensor, kInt, kFloat, kBool, kString, kDType, kOther } kind;
  bool optional, is_list, optional_items;
};

// A declared function or some kernels, for some types of device or for any.
struct Body {
  explicit Body(const Record& record);
  const Declaration& rules() const { return declaration_of(declared.get()); }

  Ref declared, function;
  const Kernels* kernels;    // Where `function` is their capsule; else null.
  Ref devices;               // A tuple of the types' names, or None.
  std::vector<int> sources;  // For each parameter, its place among the values, or kAny.
};
using Bodies = std::vector<Body>;  // The newest comes first.

inline const Name kCpuName("cpu"), kCudaName("cuda");

// Picks by the name of a device's type. Where none fits, the newest one's checks say why.
const Body& body_for(const Bodies& bodies, PyObject* device_type);

// A call's values are its inputs in the schema's order, and then its outputs, each of which is None
// unless it was passed. Everything needs the GIL.
struct Operator : Immovable {
  explicit Operator(const Record& record);

  int count() const { return static_cast<int>(types.size()); }
  // Raises if there are none, as after the operator is withdrawn.
  std::shared_ptr<const Bodies> current_bodies() const;
  // Picks by the first tensor that is not on the CPU.
  const Body& body_for(const Bodies& all, PyObject* const* values) const;

  // Checks the values and runs the body. Returns the outputs: None, one alone, or a tuple. Throws
  // NotPlain only before anything has been done that could be seen.
  Ref run(const Body& body, PyObject* const* values, Route route) const;
  // Only the checks, for the fast path.
  void check(const Body& body, PyObject* const* values) const;
  // Runs runner.run(*inputs) as a node of autograd's graph. Null, with nothing done, until Python
  // has chosen that node for all calls that are passed no output.
  Ref apply_node(PyObject* runner, PyObject* const* values) const;

  PyObject* self = nullptr;  // Which owns this.
  std::string name;
  std::vector<ArgumentType> types;  // Of the values.
  int inputs;
  bool writes;                           // To an input.
  std::shared_ptr<const Bodies> bodies;  // Replaced whole, with `self` Locked.
};

inline Operator& operator_of(PyObject* self) { return Owning<Operator>::in(self); }

}  // namespace bridge

// The C base of Signature.
#pragma once

#include "base/upcalls.hpp"
#include "contract/rules.hpp"

namespace bridge {

// The rules, and what a call from Python needs besides. It holds only strings and numbers, so it
// takes no part in garbage collection.
struct Declaration : Rules {
  explicit Declaration(const Record& record);

  std::vector<Ref> names;            // Of the parameters.
  std::vector<Ref> dimension_names;  // None for axes that are shared without a name.
  std::vector<Ref> fills;            // For each spec, a number or None.
  bool gives_tensors;                // To the function, in place of views.
  // So many parameters come first that have no keyword, and so many that have a position.
  Py_ssize_t positional_only = 0, positional = 0;
  Ref keywords;  // A tuple of the other names; null for none.
};

struct SignatureObject {
  PyObject ob_base;
  const Declaration* declaration;  // Owned.
};

inline const Declaration& declaration_of(PyObject* signature) {
  return *reinterpret_cast<SignatureObject*>(signature)->declaration;
}
// The same, but raises TypeError for an object that is no Signature.
const Declaration& require_signature(PyObject* object);

PyTypeObject* make_signature_base();

// A class whose instances are made from a compiled signature.
PyTypeObject* make_declared_class(const char* name, PyMethodDef* methods);

}  // namespace bridge

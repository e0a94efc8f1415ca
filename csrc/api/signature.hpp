// The C base of Signature.
#pragma once

#include "api/declaration.hpp"

namespace bridge {

struct SignatureObject {
  PyObject ob_base;
  const Declaration* declaration;  // Owned.
};

inline const Declaration& declaration_of(PyObject* signature) {
  return *reinterpret_cast<SignatureObject*>(signature)->declaration;
}
// The same, but raises TypeError for an object that is no Signature.
const Declaration& require_signature(PyObject* object);

Ref make_signature_base();

// A class whose instances are made from a compiled signature.
Ref make_declared_class(const char* name, PyMethodDef* methods);

}  // namespace bridge

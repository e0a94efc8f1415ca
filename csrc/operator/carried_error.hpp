// Carries a Python exception from a boxed kernel to whoever called the operator from Python.
//
// A kernel can fail only by a C++ exception, and the stable ABI has none that holds a Python one.
// So torch raises a RuntimeError with our message, and the C++ exception dies just afterwards. Then
// it puts the real exception in that one's place. Were torch to do otherwise, callers would see the
// RuntimeError, which the tests would show.
#pragma once

#include <memory>
#include <stdexcept>

#include "base/gil.hpp"

namespace bridge {

class CarriedError : public std::runtime_error {
 public:
  // Needs the GIL.
  explicit CarriedError(Ref exception)
      : std::runtime_error(text_of(exception.get())), exception_(exception.release(), put_back) {}

 private:
  static std::string text_of(PyObject* exception) {
    const Ref text = Ref::steal(PyObject_Str(exception));
    const char* utf8 = text ? PyUnicode_AsUTF8AndSize(text.get(), nullptr) : nullptr;
    PyErr_Clear();
    return utf8 ? utf8 : "an operator's function failed";
  }

  static void put_back(PyObject* owned) {
    const GilScope gil;
    if (!gil) return;
    Ref exception = Ref::steal(owned);
    if (PyErr_Occurred() == PyExc_RuntimeError) raise(std::move(exception));
  }

  std::shared_ptr<PyObject> exception_;
};

}  // namespace bridge

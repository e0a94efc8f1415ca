#include "python.hpp"

#include <cstdarg>
#include <new>

#include "layout.hpp"

namespace bridge {

void fail(PyObject* type, const char* format, ...) {
  va_list values;
  va_start(values, format);
  PyErr_FormatV(type, format, values);
  va_end(values);
  throw PythonError{};
}

void fail_from_pending(PyObject* type, const char* context) {
  PyObject *kind, *value, *traceback;
  PyErr_Fetch(&kind, &value, &traceback);
  PyErr_NormalizeException(&kind, &value, &traceback);
  const Ref owned[] = {Ref::steal(kind), Ref::steal(value), Ref::steal(traceback)};
  fail(type, "%s: %S", context, owned[1] ? owned[1].get() : Py_None);
}

int64_t as_int64(PyObject* number) {
  const int64_t value = PyLong_AsLongLong(number);
  if (value == -1 && PyErr_Occurred()) throw PythonError{};
  return value;
}

Ref optional_attribute(PyObject* object, PyObject* name) {
  Ref value = Ref::steal(PyObject_GetAttr(object, name));
  if (!value) {
    if (!PyErr_ExceptionMatches(PyExc_AttributeError)) throw PythonError{};
    PyErr_Clear();
  }
  return value;
}

Ref type_name(PyObject* object) { return own(PyType_GetName(Py_TYPE(object))); }

void Hook::load() {
  function_ = attribute(own(PyImport_ImportModule(module_)).get(), name_).release();
}

void set_python_error(const std::exception& error) {
  if (dynamic_cast<const std::bad_alloc*>(&error)) {
    PyErr_NoMemory();
  } else {
    const bool bad_layout = dynamic_cast<const LayoutError*>(&error);
    PyErr_SetString(bad_layout ? PyExc_BufferError : PyExc_RuntimeError, error.what());
  }
}

}  // namespace bridge

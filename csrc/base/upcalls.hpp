// All that C++ takes from the package's Python half. torchbridge/_upcalls.py has the same names,
// and is handed over at import.
#pragma once

#include <string>

#include "base/calls.hpp"

#define BRIDGE_UPCALLS(X) \
  X(DTYPES)               \
  X(DTYPE_BY_SPELLING)    \
  X(DTYPE_BY_TYPESTR)     \
  X(NUMPY_BOOL)           \
  X(TRACERS)              \
  X(VOID_POINTER)         \
  X(copy_bytes)           \
  X(copy_tensor)          \
  X(current_index)        \
  X(declare_from_c)       \
  X(driver_function)      \
  X(dtype_of_array)       \
  X(dtype_of_typestr)     \
  X(empty)                \
  X(exchange_device)      \
  X(explain_refusal)      \
  X(is_hollow)            \
  X(is_tracing)           \
  X(kernel_of)            \
  X(lasting_stream)       \
  X(native_handle)        \
  X(numpy_dtype)          \
  X(parse_device)         \
  X(parse_dtype)          \
  X(reads_quietly)        \
  X(record_stream)        \
  X(refuse_masked)        \
  X(retype)               \
  X(sample_tensor)        \
  X(says_read_only)       \
  X(start_device)         \
  X(wait_through_torch)   \
  X(without_names)

namespace bridge {

// Kept for good, so that it still works while the interpreter exits.
struct Upcall {
  PyObject* object;

  template <class... Arguments>
  Ref operator()(const Arguments&... arguments) const {
    return call(object, arguments...);
  }
};

struct Upcalls {
#define DECLARE(name) Upcall name;
  BRIDGE_UPCALLS(DECLARE)
#undef DECLARE
};
inline Upcalls upcalls;

inline void init_upcalls(PyObject* table) {
#define FETCH(name) upcalls.name.object = attribute(table, #name).release();
  BRIDGE_UPCALLS(FETCH)
#undef FETCH
}

// A record made by the Python half, read by field name.
class Record {
 public:
  explicit Record(Ref object) : object_(std::move(object)) {}

  const Ref& object() const { return object_; }
  Ref operator[](const char* field) const { return attribute(object_.get(), field); }
  int64_t number(const char* field) const { return as_int64((*this)[field].get()); }
  bool flag(const char* field) const { return truth((*this)[field]); }
  std::string text(const char* field) const { return as_utf8((*this)[field].get()); }

  // Calls `visit` on each item of a tuple: this one, or a field.
  template <class Visit>
  void for_each(Visit visit) const {
    for (Py_ssize_t i = 0, count = check(PyTuple_Size(object_.get())); i < count; ++i) {
      visit(Record(Ref::share(PyTuple_GetItem(object_.get(), i))));
    }
  }
  template <class Visit>
  void for_each(const char* field, Visit visit) const {
    Record((*this)[field]).for_each(visit);
  }

 private:
  Ref object_;
};

}  // namespace bridge

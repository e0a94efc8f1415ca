// Reaching Python from a deleter, which may run on any thread and at any time.
#pragma once

#include "python.hpp"

namespace bridge {

// Holds the GIL for a scope, unless the interpreter is too far into its exit to be entered.
class GilScope {
 public:
  GilScope();
  ~GilScope();
  GilScope(const GilScope&) = delete;
  GilScope& operator=(const GilScope&) = delete;

  explicit operator bool() const { return held_; }

 private:
  bool held_ = false;
  PyGILState_STATE state_{};
};

// Drops a reference to a PyObject from any thread. At exit the reference is leaked instead.
void drop_anywhere(void* object);

void init_gil();

}  // namespace bridge

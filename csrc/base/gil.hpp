// Taking the GIL in a deleter, which may run on any thread and at any time, and letting it go.
#pragma once

#include "base/python.hpp"

namespace bridge {

// Holds the GIL for a scope, unless the interpreter is too far into its exit to be entered.
class GilScope : Immovable {
 public:
  GilScope();
  ~GilScope();

  explicit operator bool() const { return held_; }

 private:
  bool held_ = false;
  PyGILState_STATE state_{};
};

// Holds the GIL for work that cannot be left out. At exit, CPython ends a daemon thread here.
class WithGil : Immovable {
 public:
  WithGil() : state_(PyGILState_Ensure()) {}
  ~WithGil() {
    park_if_killed();
    PyGILState_Release(state_);
  }

 private:
  PyGILState_STATE state_;
};

// Lets other threads run for a scope, which may throw a Refusal but must not touch Python.
class WithoutGil : Immovable {
 public:
  WithoutGil() : thread_(PyEval_SaveThread()) {}
  ~WithoutGil();

 private:
  PyThreadState* thread_;
};

// Drops a reference to a PyObject from any thread. At exit the reference is leaked instead.
void drop_anywhere(void* object);

void init_gil();

}  // namespace bridge

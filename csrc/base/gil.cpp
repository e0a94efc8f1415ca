#include "base/gil.hpp"

#include <chrono>
#include <cstdlib>
#include <exception>
#include <thread>

namespace bridge {
namespace {

// CPython kills a thread that asks for the GIL during finalization, which aborts the process
// when the thread is inside a destructor. Py_IsInitialized() alone is racy, so an atexit callback
// closes the door first and waits for the threads that are already through it.
std::atomic<int> scopes_open{0};
thread_local int own_scopes_open = 0;
thread_local bool runs_the_exit = false;

void wait_for_open_scopes() {
  using namespace std::chrono_literals;
  const WithoutGil others_may_finish;
  // Bounded, since a user's deleter may never return.
  const auto deadline = std::chrono::steady_clock::now() + 2s;
  while (scopes_open > own_scopes_open && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(100us);
  }
}

// Torch takes the GIL back in a destructor, as in Tensor.is_neg. A thread that CPython ends there
// cannot be unwound, so C++ terminates, with no exception. That thread is parked instead.
std::terminate_handler other_handler;
void park_or_terminate() {
  if (!std::current_exception()) park_if_left_behind();
  if (other_handler) other_handler();
  std::abort();
}

PyObject* close_the_door(PyObject*, PyObject*) {
  runs_the_exit = true;
  if (!exit_has_begun.exchange(true)) other_handler = std::set_terminate(park_or_terminate);
  wait_for_open_scopes();
  return none().release();
}

}  // namespace

WithoutGil::~WithoutGil() {
  try {
    PyEval_RestoreThread(thread_);
  } catch (...) {  // The thread was ended, as the interpreter exits.
    park_thread();
  }
}

void park_thread() {
  for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
}

void park_if_left_behind() {
  if (!runs_the_exit && !Py_IsInitialized()) park_thread();
}

GilScope::GilScope() {
  ++scopes_open;
  ++own_scopes_open;
  held_ = (!exit_has_begun || runs_the_exit) && Py_IsInitialized();
  if (held_) state_ = PyGILState_Ensure();
}

GilScope::~GilScope() {
  if (held_) {
    park_if_killed();
    PyGILState_Release(state_);
  }
  --own_scopes_open;
  --scopes_open;
}

void drop_anywhere(void* object) {
  const GilScope gil;
  if (gil) drop(Ref::steal(static_cast<PyObject*>(object)));
}

void init_gil() {
  static PyMethodDef callback = {"close_the_door", close_the_door, METH_NOARGS, nullptr};
  const Ref atexit = own(PyImport_ImportModule("atexit"));
  const Ref function = own(PyCFunction_New(&callback, nullptr));
  own(PyObject_CallMethod(atexit.get(), "register", "(O)", function.get()));
  // Only the forking thread lives on in a child.
  run_in_forked_children([] { scopes_open = own_scopes_open; });
}

}  // namespace bridge

#include "gil.hpp"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

namespace bridge {
namespace {

// CPython kills a thread that asks for the GIL during finalization, which aborts the process
// when the thread is inside a destructor. Py_IsInitialized() alone is racy, so an atexit callback
// closes the door first and waits for the threads that are already through it.
std::atomic<int> scopes_open{0};
thread_local int own_scopes_open = 0;
thread_local bool runs_the_exit = false;

constexpr int kDeepestNesting = 32;

PyObject* close_the_door(PyObject*, PyObject*) {
  using namespace std::chrono_literals;
  runs_the_exit = true;
  exit_has_begun = true;
  PyThreadState* thread = PyEval_SaveThread();
  // Bounded, since a user's deleter may never return.
  const auto deadline = std::chrono::steady_clock::now() + 2s;
  while (scopes_open > own_scopes_open && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(100us);
  }
  PyEval_RestoreThread(thread);
  Py_RETURN_NONE;
}

}  // namespace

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
  if (!gil) return;
  Ref dropped = Ref::steal(static_cast<PyObject*>(object));
  // An export of an import of an export is undone in a loop: recursion could exhaust the stack.
  thread_local std::vector<Ref>* postponed = nullptr;
  if (postponed) {
    if (own_scopes_open > kDeepestNesting) postponed->push_back(std::move(dropped));
    return;
  }
  std::vector<Ref> later;
  postponed = &later;
  dropped = Ref();
  while (!later.empty()) {
    const Ref next = std::move(later.back());
    later.pop_back();
  }
  postponed = nullptr;
}

void init_gil() {
  static PyMethodDef callback = {"close_the_door", close_the_door, METH_NOARGS, nullptr};
  const Ref atexit = own(PyImport_ImportModule("atexit"));
  const Ref function = own(PyCFunction_New(&callback, nullptr));
  own(PyObject_CallMethod(atexit.get(), "register", "(O)", function.get()));
  // Only the forking thread lives on in a child.
  pthread_atfork(nullptr, nullptr, [] { scopes_open = own_scopes_open; });
}

}  // namespace bridge

// All that is particular to an operating system or to a build of CPython.
#pragma once

#include <Python.h>

#include "contract/compiler.hpp"

#ifdef _WIN32
#ifndef NOMINMAX
#define NOMINMAX
#endif
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
#else
#include <dlfcn.h>
#include <pthread.h>
#endif

namespace bridge {

// The base of a class whose address or scope matters.
struct Immovable {
  Immovable() = default;
  Immovable(Immovable&&) = delete;
};

enum class Library { kPython, kTorch, kTorchCuda };

// Null where the loaded library has no such function.
template <class Function>
void look_up(Library library, const char* name, Function*& out) {
#ifdef _WIN32
  HMODULE module =
      GetModuleHandleW(library == Library::kTorch ? L"torch_cpu.dll" : L"torch_cuda.dll");
  if (library == Library::kPython) {
    // python3.dll only forwards the limited API, so take the DLL that holds None.
    GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, reinterpret_cast<LPCWSTR>(Py_None),
                       &module);
  }
  const auto found = module ? GetProcAddress(module, name) : nullptr;
  out = reinterpret_cast<Function*>(reinterpret_cast<void (*)()>(found));
#else
  // The extension does not link torch's CUDA library, so that is outside the default search.
  const bool apart = library == Library::kTorchCuda;
  void* module = apart ? dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD) : RTLD_DEFAULT;
  out = reinterpret_cast<Function*>(apart && !module ? nullptr : dlsym(module, name));
#endif
}

inline void run_in_forked_children([[maybe_unused]] void (*callback)()) {
#ifndef _WIN32
  pthread_atfork(nullptr, nullptr, callback);
#endif
}

#ifdef Py_GIL_DISABLED
inline constexpr bool kHasGil = false;

// Guards one object's state for a scope. As with the GIL, others get in while this thread blocks.
class Locked : Immovable {
 public:
  explicit Locked(PyObject* object) { PyCriticalSection_Begin(&section_, object); }
  ~Locked() { PyCriticalSection_End(&section_); }

 private:
  PyCriticalSection section_;
};

inline void leave_gil_off(PyObject* module) {
  PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
}
#else
static_assert(Py_LIMITED_API == 0x030B0000, "the buffer protocol joins the limited API in 3.11");
inline constexpr bool kHasGil = true;

struct Locked {
  explicit Locked(PyObject*) {}
};

inline void leave_gil_off(PyObject*) {}
#endif

}  // namespace bridge

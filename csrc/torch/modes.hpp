// Who, besides its kernel, would take part in a call on this thread. Each question is asked afresh.
// Where torch cannot answer one of the first three, the answer is true.
#pragma once

#include <optional>

#include "base/python.hpp"

namespace bridge {

// A dispatch mode, a transform of torch.func, or a tracer. A profile would show this question.
bool mode_or_tracer_active();

// Torch has no cheap public form of these, so each reads one of its private values.
bool profiler_active();
bool forward_mode_active();
// Whether Python has registered a kernel for any of a tuple of texts such as "mylib/norm/CPU".
// Nothing where torch cannot say.
std::optional<bool> any_is_registered(PyObject* keys);

// Whether either a profiler, or a mode, transform or tracer, is active. No profile shows this one.
inline bool may_be_transformed() { return profiler_active() || mode_or_tracer_active(); }

void init_modes();

}  // namespace bridge

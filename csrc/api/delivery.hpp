// Whether the result of from_blob ever reached its caller.
//
// CPython handles signals as a call returns, and drops the result if a handler raises. The caller
// then sees from_blob raise, and frees the memory, so the deleter must not run. CPython has no hook
// for this. It shows only in where the exception was raised: at the very call instruction that
// made the tensor, after that call had ended. So this reads a frame's `f_lasti`.
#pragma once

#include "base/python.hpp"

namespace bridge {

// Notes this thread's newest result, or null for none. Neither function leaves an exception set.
void note_returning(const void* result);

// For a result that is being dropped. `traceback` is that of the pending exception, or null.
bool was_lost_on_return(const void* result, PyObject* traceback);

}  // namespace bridge

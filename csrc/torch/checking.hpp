// What torchbridge.testing.check needs from the extension, to guard all of a kernel's memory.
#pragma once

#include <cstdint>

namespace bridge {

// Not 0 while this thread runs a function for check(). Two things then change:
// - Outputs on the host are allocated through torch's dispatcher, where its mode can see them.
// - An empty array on the host has this address, which lies between guards. Torch's is null.
inline thread_local uintptr_t guarded_address = 0;

}  // namespace bridge

// A stand-in for the CUDA driver and runtime; see docs/stand-in.md. It is one translation unit, so
// that it builds quickly and calls inline.
#include "calls.cpp"
#include "capture.cpp"
#include "contexts.cpp"
#include "memory.cpp"
#include "modules.cpp"
#include "streams.cpp"
#include "symbols.cpp"
#include "tensor_maps.cpp"
#include "work.cpp"

// Last, since it calls the driver's functions, which no header declares.
#include "runtime.cpp"

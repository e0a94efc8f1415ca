// How this layer reports a fault. Throwing needs no interpreter.
#pragma once

#include <cstdarg>
#include <cstdio>
#include <stdexcept>

#include "contract/compiler.hpp"

namespace bridge {

// Memory that cannot be described or handed over. Python sees it as a BufferError.
struct Refusal : std::runtime_error {
  using runtime_error::runtime_error;
};

// An argument that breaks a rule. Python sees it as a ValueError.
struct Violation : std::runtime_error {
  using runtime_error::runtime_error;
};

// Throws a Refusal, in the format of printf.
[[noreturn]] BRIDGE_COLD inline void reject(const char* format, ...) {
  char message[400];
  va_list values;
  va_start(values, format);
  std::vsnprintf(message, sizeof message, format, values);
  va_end(values);
  throw Refusal(message);
}

// Runs `body` on a layout that the caller spelled out, so that a refusal is the caller's fault.
template <class Body>
auto blaming_arguments(Body&& body) {
  try {
    return body();
  } catch (const Refusal& refusal) {
    throw Violation(refusal.what());
  }
}

}  // namespace bridge

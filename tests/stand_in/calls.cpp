// Counters and faults, and the functions through which tests/support/stand_in.py reaches them.
#include "calls.hpp"

#include <csignal>
#include <map>
#include <string>

namespace stand_in {
namespace {

// State is never destroyed, since torch still calls in while the process exits.
auto& entries = *new std::map<std::string, Entry>;
int misuses = 0;

}  // namespace

Entry& entry_named(const char* name) {
  const std::string full = name;
  Entry& entry = entries[full.substr(0, full.rfind("_v"))];
  entry.is_driver = full.rfind("cu", 0) == 0 && full.rfind("cuda", 0) != 0;
  return entry;
}

int strike(const Entry& entry) {
  if (entry.signal) std::raise(entry.signal);
  return entry.error;
}

void misuse(Error error) {
  ++misuses;
  throw error;
}

// Lists "name count" for each function of the driver that has been called.
API stand_in_driver_calls(char* text, size_t size) {
  return call([&] {
    std::string lines;
    for (const auto& [name, entry] : entries) {
      if (entry.is_driver && entry.calls) lines += name + " " + std::to_string(entry.calls) + "\n";
    }
    require(lines.size() < size, kInvalidValue);
    text[lines.copy(text, size)] = 0;
  });
}

// The `nth` call from now raises `signal`, then fails with `error`. Zero turns any of them off.
API stand_in_arrange_fault(const char* name, int nth, int error, int signal) {
  return call([&] {
    Entry& entry = entry_named(name);
    entry.faulty_call = entry.calls + nth;
    entry.error = error;
    entry.signal = signal;
  });
}

API stand_in_misuses(int* count) {
  return call([&] { *count = misuses; });
}

}  // namespace stand_in

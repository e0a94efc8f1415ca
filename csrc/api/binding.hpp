// One call's arguments against a signature: for bind(), the decorator and C alike.
#pragma once

#include "core/dimensions.hpp"

namespace bridge {

struct Place {
  dl::Device device = kHost;
  Stream stream = kNoStream;
};

// Describes and checks each object, allocates the outputs, and only then orders streams and marks
// writes. An object is null where it was not passed. The arrays and values must be new; an array
// stays without a source where its argument is absent.
Place bind_arguments(const Dimensions& call, PyObject* const* objects, PyObject* stream);

// Makes each producer's stream wait for the one that the call worked on.
void hand_back(const Dimensions& call);

// None, one alone, or a tuple.
Ref result_of(Ref outputs);
Ref outputs_of(const Dimensions& call);

}  // namespace bridge

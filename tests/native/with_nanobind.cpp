// nanobind's library is part of this unit, so that one compiler command builds the module.
#include <nb_combined.cpp>

#include <torchbridge/nanobind.hpp>

#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

namespace lib = nanobind;
using Module = lib::module_;

#include "bindings.hpp"

NB_MODULE(with_nanobind, m) { define(m, "with_nanobind"); }

#include <torchbridge/nanobind.hpp>

#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

namespace lib = nanobind;
using Module = lib::module_;

#include "bindings.hpp"

NB_MODULE(with_nanobind, m) { define(m); }

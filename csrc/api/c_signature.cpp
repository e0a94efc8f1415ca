// The C table's entries for signatures.
#include <algorithm>
#include <cmath>

#include "api/binding.hpp"
#include "api/c_api.hpp"
#include "api/scalars.hpp"
#include "base/gil.hpp"

namespace bridge {
namespace {

constexpr uint32_t kKnownFlags = 2 * TORCHBRIDGE_SPEC_DEFAULT - 1;

Ref number_of(const torchbridge_parameter& parameter) {
  const bool is_real = parameter.real != 0 || std::signbit(parameter.real);
  return is_real ? own(PyFloat_FromDouble(parameter.real)) : integer(parameter.integer);
}

Ref default_of(const torchbridge_parameter& parameter) {
  if (parameter.kind == TORCHBRIDGE_PARAMETER_DTYPE) {
    return string(require_dtype(static_cast<uint32_t>(parameter.integer)).name.c_str());
  }
  if (parameter.kind != TORCHBRIDGE_PARAMETER_TUPLE) return number_of(parameter);
  if (parameter.integer < 0 || parameter.integer > kMaxRank) {
    fail(PyExc_ValueError, "%s: a default has from 0 to %d items", parameter.spec.name, kMaxRank);
  }
  if (parameter.integer) require_argument(parameter.items, "a tuple's default");
  return int_tuple(parameter.items, static_cast<int>(parameter.integer));
}

// The keywords of Spec, and the name, kind and default.
Ref fields_of(const torchbridge_parameter& parameter) {
  const torchbridge_spec& spec = parameter.spec;
  require_argument(spec.name, "a spec's name");
  if (spec.flags & ~kKnownFlags) {
    fail(PyExc_ValueError, "%s: unknown flags 0x%x", spec.name, spec.flags & ~kKnownFlags);
  }
  const auto has = [&](uint32_t flag) { return spec.flags & flag ? Py_True : Py_False; };
  const Ref allocate =
      parameter.wanted ? string(parameter.wanted) : Ref::share(has(TORCHBRIDGE_SPEC_ALLOCATE));
  const Ref fill = spec.flags & TORCHBRIDGE_SPEC_FILL ? number_of(parameter) : none();
  const Ref preset = spec.flags & TORCHBRIDGE_SPEC_DEFAULT ? default_of(parameter) : none();
  return own(Py_BuildValue(
      "{szsLszszszszszszsIsOsOsOsOszsOsOsOsO}", "name", spec.name, "kind",
      static_cast<long long>(parameter.kind), "dtype", spec.dtype, "shape", spec.shape, "strides",
      spec.strides, "like", spec.like, "contiguous", spec.contiguous, "device", spec.device,
      "align", std::max(spec.align, 1U), "writes", has(TORCHBRIDGE_SPEC_WRITES), "optional",
      has(TORCHBRIDGE_SPEC_OPTIONAL), "restrict", has(TORCHBRIDGE_SPEC_RESTRICT), "allocate",
      allocate.get(), "index", spec.flags & TORCHBRIDGE_SPEC_INDEX32 ? "int32" : nullptr, "copy",
      has(TORCHBRIDGE_SPEC_COPY), "scratch", has(TORCHBRIDGE_SPEC_SCRATCH), "fill", fill.get(),
      "default", preset.get()));
}

// Reading a later argument may have run any code.
void write_if_in_place(const Array* array, torchbridge_array& out) {
  if (array && array->source) array->anchor.check_in_place();
  write_argument(array, out);
}

// For an entry that authors call from their kernels. `use(call)` throws only C++ exceptions. A
// thread that Python does not know must not wait for the GIL, which its joiner may hold.
template <class Use>
int without_needing_gil(PyObject* bound, Use use) {
  std::optional<WithGil> attached;
  if (!kHasGil) attached.emplace();
  try {
    require_argument(bound, "bound");
    const Locked lock(bound);
    return use(live_bound(bound).call);
  } catch (const PythonError&) {
  } catch (const std::exception& error) {
    if (!PyGILState_GetThisThreadState()) return -1;
    const WithGil gil;
    set_python_error(error);
  }
  return -1;
}

int dimension_named(const Rules& rules, const char* name) {
  require_argument(name, "name");
  for (size_t i = 0; i < rules.dimensions.size(); ++i) {
    const std::string& text = rules.dimensions[i].text;
    if (text == name && text != "...") return static_cast<int>(i);
  }
  throw Violation("the signature has no dimension named '" + std::string(name) +
                  "', which the extension's code asks for");
}

}  // namespace

Ref parameters_for_python(const torchbridge_parameter* parameters, int32_t count) {
  require_items(parameters, count, "parameters");
  return tuple_of(count, [&](Py_ssize_t i) { return fields_of(parameters[i]); });
}

Ref conditions_for_python(const char* const* conditions, int32_t count) {
  require_items(conditions, count, "conditions");
  return tuple_of(count, [&](Py_ssize_t i) {
    require_argument(conditions[i], "a condition");
    return string(conditions[i]);
  });
}

Ref declare_parameters(const torchbridge_parameter* parameters, int32_t parameter_count,
                       const char* const* conditions, int32_t condition_count) {
  return upcalls.declare_from_c(parameters_for_python(parameters, parameter_count),
                                conditions_for_python(conditions, condition_count));
}

Ref declare_in_c(const torchbridge_spec* specs, int32_t spec_count, const char* const* conditions,
                 int32_t condition_count) {
  require_items(specs, spec_count, "specs");
  std::vector<torchbridge_parameter> parameters(spec_count);
  for (int i = 0; i < spec_count; ++i) parameters[i].spec = specs[i];
  return declare_parameters(parameters.data(), spec_count, conditions, condition_count);
}

Ref bind_in_c(PyObject* signature, PyObject* const* objects, int32_t count, PyObject* stream,
              torchbridge_array* arrays, torchbridge_place* place) {
  require_argument(signature, "signature");
  require_items(objects, count, "objects");
  require_items(arrays, count, "arrays");
  require_argument(place, "place");
  const Rules& rules = require_signature(signature);
  const int expected = static_cast<int>(rules.parameters.size());
  if (count != expected) {
    fail(PyExc_TypeError, "the signature has %d %s, got %d; pass null for an absent one", expected,
         rules.scalars.empty() ? "arrays" : "parameters", count);
  }
  for (int at = 0; rules.has_scratch() && at < count; ++at) {
    const Parameter& parameter = rules.parameters[at];
    if (parameter.kind != Parameter::kScratch || !objects[at] || objects[at] == Py_None) continue;
    fail(PyExc_TypeError, "%s is scratch memory; pass null for it", parameter.name.c_str());
  }
  Ref result = new_bound(signature, objects, stream ? stream : Py_None);
  const Bound& bound = live_bound(result.get());
  for (int at = 0; at < count; ++at) {
    const Parameter& parameter = rules.parameters[at];
    const bool is_scalar = parameter.kind == Parameter::kScalar;
    write_if_in_place(is_scalar ? nullptr : &array_at(bound.call, parameter.index), arrays[at]);
  }
  *place = {{bound.place.device.type, bound.place.device.id}, stream_pointer(bound.place.stream)};
  return result;
}

int bound_dimension(PyObject* bound, const char* name, int64_t* out, int32_t capacity) {
  return without_needing_gil(bound, [&](const CallState& call) {
    require_argument(out, "out");
    const int index = dimension_named(call.rules, name);
    if (call.rules.dimensions[index].type == Dimension::kFloat) {
      throw Violation(name + std::string(" is a float, and not a dimension; the extension's code "
                                         "should read the object itself"));
    }
    const int64_t found = read_numbers(call, index, out, capacity);
    if (found > capacity) {
      throw Violation(name + (" has " + std::to_string(found)) +
                      " numbers, and there is room for " + std::to_string(capacity));
    }
    return static_cast<int>(found);
  });
}

int bound_items(PyObject* bound, int32_t position, int32_t first, torchbridge_array* out,
                int32_t capacity) {
  int length = -1;
  status_of([&] {
    require_argument(bound, "bound");
    require_items(out, capacity, "out");
    if (first < 0) fail(PyExc_ValueError, "the first item, %d, is negative", first);
    const Locked lock(bound);
    const CallState& call = live_bound(bound).call;
    const auto& specs = call.rules.specs;
    const auto spec = std::find_if(specs.begin(), specs.end(), [&](const Spec& one) {
      return one.position == position && one.scope;
    });
    if (spec == specs.end()) fail(PyExc_ValueError, "parameter %d is not a list", position);
    const List& list = call.lists->of_spec[spec - specs.begin()];
    const int count = list.present ? static_cast<int>(list.items.size()) : 0;
    for (int k = 0; k < std::min(capacity, count - first); ++k) {
      write_if_in_place(static_cast<const Array*>(list.items[first + k]), out[k]);
    }
    length = count;
  });
  return length;
}

int set_dimension(PyObject* bound, const char* name, int64_t count) {
  return without_needing_gil(bound, [&](const CallState& call) {
    const int index = dimension_named(call.rules, name);
    if (!call.rules.dimensions[index].is_count) {
      throw Violation("the arguments give " + std::string(name) +
                      "; the extension's code can set only a name as in 'kept<=N'");
    }
    report_count(call, index, count);
    return 0;
  });
}

Ref bound_outputs(PyObject* bound) {
  require_argument(bound, "bound");
  const Locked lock(bound);
  const CallState& call = live_bound(bound).call;
  return with_counted_rows(call, result_of(call));
}

void unbind(PyObject* bound) {
  require_argument(bound, "bound");
  release_bound(bound);
}

}  // namespace bridge

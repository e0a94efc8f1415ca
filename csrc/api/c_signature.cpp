// The C table's entries for signatures.
#include <algorithm>
#include <cmath>

#include "api/binding.hpp"
#include "api/c_api.hpp"

namespace bridge {
namespace {

constexpr uint32_t kKnownFlags = 2 * TORCHBRIDGE_SPEC_FILL - 1;

// The keywords of Spec, and the name and kind.
Ref fields_of(const torchbridge_parameter& parameter) {
  const torchbridge_spec& spec = parameter.spec;
  require_argument(spec.name, "a spec's name");
  if (spec.flags & ~kKnownFlags) {
    fail(PyExc_ValueError, "%s: unknown flags 0x%x", spec.name, spec.flags & ~kKnownFlags);
  }
  const auto has = [&](uint32_t flag) { return spec.flags & flag ? Py_True : Py_False; };
  const Ref allocate =
      parameter.wanted ? string(parameter.wanted) : Ref::share(has(TORCHBRIDGE_SPEC_ALLOCATE));
  const Ref fill = !(spec.flags & TORCHBRIDGE_SPEC_FILL) ? none()
                   : parameter.fill_real != 0 || std::signbit(parameter.fill_real)
                       ? own(PyFloat_FromDouble(parameter.fill_real))
                       : integer(parameter.fill_integer);
  return own(Py_BuildValue(
      "{szsLszszszszszszsIsOsOsOsOszsOsOsO}", "name", spec.name, "kind",
      static_cast<long long>(parameter.kind), "dtype", spec.dtype, "shape", spec.shape, "strides",
      spec.strides, "like", spec.like, "contiguous", spec.contiguous, "device", spec.device,
      "align", std::max(spec.align, 1U), "writes", has(TORCHBRIDGE_SPEC_WRITES), "optional",
      has(TORCHBRIDGE_SPEC_OPTIONAL), "restrict", has(TORCHBRIDGE_SPEC_RESTRICT), "allocate",
      allocate.get(), "index", spec.flags & TORCHBRIDGE_SPEC_INDEX32 ? "int32" : nullptr, "copy",
      has(TORCHBRIDGE_SPEC_COPY), "scratch", has(TORCHBRIDGE_SPEC_SCRATCH), "fill", fill.get()));
}

void require_items(const void* items, int32_t count, const char* name) {
  if (count < 0) fail(PyExc_ValueError, "the count of %s is negative", name);
  if (count) require_argument(items, name);
}

// Null stands for an argument that has no array.
void write_argument(const Array* array, torchbridge_array& out) {
  if (array && array->source) {
    array->anchor.check_in_place();  // Reading a later argument may have run any code.
    write_snapshot(*array, out);
  } else {
    out = {};
    out.ndim = -1;
  }
  out.owner = nullptr;
}

int dimension_named(const Rules& rules, const char* name) {
  require_argument(name, "name");
  for (size_t i = 0; i < rules.dimensions.size(); ++i) {
    const std::string& text = rules.dimensions[i].text;
    if (text == name && text != "...") return static_cast<int>(i);
  }
  fail(PyExc_ValueError, "the signature has no dimension named '%s'", name);
}

}  // namespace

Ref declare_parameters(const torchbridge_parameter* parameters, int32_t parameter_count,
                       const char* const* conditions, int32_t condition_count) {
  require_items(parameters, parameter_count, "parameters");
  require_items(conditions, condition_count, "conditions");
  const auto condition = [&](Py_ssize_t i) {
    require_argument(conditions[i], "a condition");
    return string(conditions[i]);
  };
  return upcalls.declare_from_c(
      tuple_of(parameter_count, [&](Py_ssize_t i) { return fields_of(parameters[i]); }),
      tuple_of(condition_count, condition));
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
    write_argument(is_scalar ? nullptr : &array_at(bound.call, parameter.index), arrays[at]);
  }
  *place = {{bound.place.device.type, bound.place.device.id}, stream_pointer(bound.place.stream)};
  return result;
}

int bound_dimension(PyObject* bound, const char* name, int64_t* out, int32_t capacity) {
  int count = -1;
  status_of([&] {
    require_argument(bound, "bound");
    require_argument(out, "out");
    const Locked lock(bound);
    const Dimensions& call = live_bound(bound).call;
    const int index = dimension_named(call.rules, name);
    const Dimension& dimension = call.rules.dimensions[index];
    if (dimension.type == Dimension::kFloat) {
      fail(PyExc_ValueError, "%s is a float, and not a dimension; read the object itself", name);
    }
    int found = 0;
    const auto append = [&](const int64_t* numbers, int64_t length) {
      for (int64_t k = 0; k < length; ++k, ++found) {
        if (found < capacity) out[found] = numbers[k];
      }
    };
    int64_t values[kMaxRank];
    if (dimension.type != Dimension::kDType) {
      append(values, call.read(index, values));
    } else if (call.is_known(index)) {
      append(&(values[0] = call.values[index].dtype->dlpack.packed()), 1);
    }
    if (dimension.scope) {
      const std::vector<int64_t>& all = call.lists->of_name[index];
      const int64_t absent = 0;
      for (size_t at = 0; at < all.size(); at += 1 + std::max<int64_t>(all[at], 0)) {
        all[at] < 0 ? append(&absent, !dimension.is_tuple()) : append(all.data() + at + 1, all[at]);
      }
    }
    if (found > capacity) {
      fail(PyExc_ValueError, "%s has %d numbers, and there is room for %d", name, found, capacity);
    }
    count = found;
  });
  return count;
}

int bound_items(PyObject* bound, int32_t position, int32_t first, torchbridge_array* out,
                int32_t capacity) {
  int length = -1;
  status_of([&] {
    require_argument(bound, "bound");
    require_items(out, capacity, "out");
    if (first < 0) fail(PyExc_ValueError, "the first item, %d, is negative", first);
    const Locked lock(bound);
    const Dimensions& call = live_bound(bound).call;
    const auto& specs = call.rules.specs;
    const auto spec = std::find_if(specs.begin(), specs.end(), [&](const Spec& one) {
      return one.position == position && one.scope;
    });
    if (spec == specs.end()) fail(PyExc_ValueError, "parameter %d is not a list", position);
    const List& list = call.lists->of_spec[spec - specs.begin()];
    const int count = list.present ? static_cast<int>(list.items.size()) : 0;
    for (int k = 0; k < std::min(capacity, count - first); ++k) {
      write_argument(static_cast<const Array*>(list.items[first + k]), out[k]);
    }
    length = count;
  });
  return length;
}

void set_dimension(PyObject* bound, const char* name, int64_t count) {
  require_argument(bound, "bound");
  const Locked lock(bound);
  const Dimensions& call = live_bound(bound).call;
  const std::vector<int>& counts = call.rules.counts;
  const int index = dimension_named(call.rules, name);
  if (!std::count(counts.begin(), counts.end(), index)) {
    fail(PyExc_ValueError, "the arguments give %s; only a name as in 'kept<=N' can be set", name);
  }
  report_count(call, index, count);
}

Ref bound_outputs(PyObject* bound) {
  require_argument(bound, "bound");
  const Locked lock(bound);
  const Dimensions& call = live_bound(bound).call;
  return with_counted_rows(call, result_of(call));
}

void unbind(PyObject* bound) {
  require_argument(bound, "bound");
  release_bound(bound);
}

}  // namespace bridge

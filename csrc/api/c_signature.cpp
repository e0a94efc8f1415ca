// The C table's entries for signatures.
#include <algorithm>

#include "api/binding.hpp"
#include "api/c_api.hpp"
#include "api/signature.hpp"

namespace bridge {
namespace {

constexpr uint32_t kKnownFlags = TORCHBRIDGE_SPEC_WRITES | TORCHBRIDGE_SPEC_OPTIONAL |
                                 TORCHBRIDGE_SPEC_RESTRICT | TORCHBRIDGE_SPEC_ALLOCATE |
                                 TORCHBRIDGE_SPEC_INDEX32;

// The keywords of Spec, and the name.
Ref fields_of(const torchbridge_spec& spec) {
  require_argument(spec.name, "a spec's name");
  if (spec.flags & ~kKnownFlags) {
    fail(PyExc_ValueError, "%s: unknown flags 0x%x", spec.name, spec.flags & ~kKnownFlags);
  }
  const auto has = [&](uint32_t flag) { return spec.flags & flag ? Py_True : Py_False; };
  return own(Py_BuildValue(
      "{szszszszszszszsIsOsOsOsOsz}", "name", spec.name, "dtype", spec.dtype, "shape", spec.shape,
      "strides", spec.strides, "like", spec.like, "contiguous", spec.contiguous, "device",
      spec.device, "align", std::max(spec.align, 1U), "writes", has(TORCHBRIDGE_SPEC_WRITES),
      "optional", has(TORCHBRIDGE_SPEC_OPTIONAL), "restrict", has(TORCHBRIDGE_SPEC_RESTRICT),
      "allocate", has(TORCHBRIDGE_SPEC_ALLOCATE), "index",
      spec.flags & TORCHBRIDGE_SPEC_INDEX32 ? "int32" : nullptr));
}

void require_items(const void* items, int32_t count, const char* name) {
  if (count < 0) fail(PyExc_ValueError, "the count of %s is negative", name);
  if (count) require_argument(items, name);
}

}  // namespace

Ref declare_in_c(const torchbridge_spec* specs, int32_t spec_count, const char* const* conditions,
                 int32_t condition_count) {
  require_items(specs, spec_count, "specs");
  require_items(conditions, condition_count, "conditions");
  const auto condition = [&](Py_ssize_t i) {
    require_argument(conditions[i], "a condition");
    return string(conditions[i]);
  };
  return upcalls.declare_from_c(
      tuple_of(spec_count, [&](Py_ssize_t i) { return fields_of(specs[i]); }),
      tuple_of(condition_count, condition));
}

Ref bind_in_c(PyObject* signature, PyObject* const* objects, int32_t count, PyObject* stream,
              torchbridge_array* arrays, torchbridge_place* place) {
  require_argument(signature, "signature");
  require_items(objects, count, "objects");
  require_items(arrays, count, "arrays");
  require_argument(place, "place");
  const Rules& rules = require_signature(signature);
  if (count != rules.count()) {
    fail(PyExc_TypeError, "the signature has %d arrays, got %d; pass null for an absent one",
         rules.count(), count);
  }
  Ref result = new_bound(signature, objects, stream ? stream : Py_None);
  const Bound& bound = live_bound(result.get());
  for (int i = 0; i < count; ++i) {
    const Array& array = array_at(bound.call, i);
    if (array.source) {
      array.anchor.check_in_place();  // Reading a later argument may have run any code.
      write_snapshot(array, arrays[i]);
    } else {
      arrays[i] = {};
      arrays[i].ndim = -1;
    }
    arrays[i].owner = nullptr;
  }
  *place = {{bound.place.device.type, bound.place.device.id}, stream_pointer(bound.place.stream)};
  return result;
}

int bound_dimension(PyObject* bound, const char* name, int64_t* out, int32_t capacity) {
  int count = -1;
  status_of([&] {
    require_argument(bound, "bound");
    require_argument(name, "name");
    require_argument(out, "out");
    const Locked lock(bound);
    const Dimensions& call = live_bound(bound).call;
    const auto& all = call.rules.dimensions;
    const auto named = std::find_if(all.begin(), all.end(), [&](const Dimension& one) {
      return one.text == name && one.text != "...";
    });
    if (named == all.end())
      fail(PyExc_ValueError, "the signature has no dimension named '%s'", name);
    int64_t values[kMaxRank];
    const int found = call.read(named - all.begin(), values);
    if (found > capacity) {
      fail(PyExc_ValueError, "%s has %d numbers, and there is room for %d", name, found, capacity);
    }
    std::copy_n(values, found, out);
    count = found;
  });
  return count;
}

Ref bound_outputs(PyObject* bound) {
  require_argument(bound, "bound");
  const Locked lock(bound);
  return result_of(live_bound(bound).call);
}

void unbind(PyObject* bound) {
  require_argument(bound, "bound");
  release_bound(bound);
}

}  // namespace bridge

#include "api/kernels.hpp"

#include <algorithm>

#include "api/c_array.hpp"
#include "api/scalars.hpp"
#include "base/gil.hpp"
#include "cuda/launch.hpp"

namespace bridge {
namespace {

constexpr const char* kCapsuleName = "torchbridge._native.kernels";

// What a kernel gets. It borrows from the bound call, and holds nothing of Python.
class Call : public torchbridge_call, Immovable {
 public:
  Call(const char* own_name, const CallState& bound, Place where)
      : torchbridge_call{own_name,
                         {{where.device.type, where.device.id}, stream_pointer(where.stream)},
                         0,
                         nullptr},
        bound_(bound),
        values_(bound.rules.parameters.size() + bound.rules.dimensions.size()),
        arrays_(count_arrays(bound)),
        numbers_(count_numbers(bound)) {
    const Rules& rules = bound.rules;
    values = values_.data();
    for (const Parameter& parameter : rules.parameters) {
      parameter.kind == Parameter::kScalar ? add_name(parameter.index) : add_array(parameter.index);
    }
    for (const int name : rules.named) add_name(name);
  }

  // Any thread.
  void fail(PyObject* type, const char* message) {
    if (has_failed_.exchange(true)) return;
    try {
      message_ = message;
      type_ = type;
    } catch (const std::bad_alloc&) {
      type_ = PyExc_MemoryError;
    }
  }

  // With the GIL, and what the kernel returned.
  void finish(int status) const {
    if (has_failed_) {
      PyErr_Clear();
      bridge::fail(type_, "%s", message_.c_str());
    }
    if (PyErr_Occurred() && status) throw PythonError{};
    clear_ordinary_error();  // A kernel that has caught one has no GIL with which to clear it.
    if (status)
      blame("it failed with status " + std::to_string(status) +
            " and gave no reason; it should call fail_call");
    for (const int index : bound_.rules.counts) {
      if (!bound_.is_known(index)) continue;
      const std::string& text = bound_.rules.dimensions[index].text;
      const int64_t rows = torchbridge_find(this, text.c_str())->integer;
      if (rows == -1)
        blame("it did not report " + text + ", its count of rows; it should call set_dim");
      report_count(bound_, index, rows);
    }
  }

 private:
  static size_t count_arrays(const CallState& bound) {
    size_t all = bound.rules.count();
    for (int i = 0; bound.lists && i < bound.rules.count(); ++i) {
      all += bound.lists->of_spec[i].items.size();
    }
    return all;
  }

  // No fewer than the names will need.
  static size_t count_numbers(const CallState& bound) {
    size_t all = 0;
    for (size_t name = 0; name < bound.rules.dimensions.size(); ++name) {
      const Dimension& dimension = bound.rules.dimensions[name];
      if (dimension.is_tuple()) all += kMaxRank;
      if (dimension.scope) all += bound.lists->of_name[name].size();
    }
    return all;
  }

  void add_array(int i) {
    const Spec& spec = bound_.rules.specs[i];
    const torchbridge_array* first = next_array_;
    for_each_array(bound_, i,
                   [&](const Array& array, Label) { write_argument(&array, *next_array_++); });
    const int32_t kind = spec.scope ? TORCHBRIDGE_PARAMETER_LIST : TORCHBRIDGE_PARAMETER_ARRAY;
    const int64_t length = bound_.has_array(i) ? next_array_ - first : -1;
    values[count++] = {spec.name.c_str(), kind, spec.writes, length, first, nullptr, 0, 0};
  }

  void add_name(int index) {
    constexpr int32_t kKinds[] = {TORCHBRIDGE_PARAMETER_INT, TORCHBRIDGE_PARAMETER_TUPLE,
                                  TORCHBRIDGE_PARAMETER_BOOL, TORCHBRIDGE_PARAMETER_FLOAT,
                                  TORCHBRIDGE_PARAMETER_DTYPE};  // By Dimension::Type.
    const Dimension& dimension = bound_.rules.dimensions[index];
    const Value& value = bound_.values[index];
    const int32_t kind = dimension.scope ? TORCHBRIDGE_PARAMETER_TUPLE : kKinds[dimension.type];
    torchbridge_value& out = values[count++];
    out = {dimension.text.c_str(), kind, dimension.is_count, -1, nullptr, nullptr, 0, 0};
    if (!dimension.scope && !bound_.is_known(index)) return;
    out.count = 1;
    if (kind == TORCHBRIDGE_PARAMETER_TUPLE) {
      out.items = next_number_;
      next_number_ += out.count = read_numbers(bound_, index, next_number_, INT64_MAX);
    } else if (kind == TORCHBRIDGE_PARAMETER_FLOAT) {
      out.real = value.real;
    } else if (kind == TORCHBRIDGE_PARAMETER_DTYPE) {
      out.integer = value.dtype->dlpack.packed();
    } else {
      out.integer = dimension.is_count ? -1 : value.number;
    }
  }

  [[noreturn]] BRIDGE_COLD void blame(const std::string& fault) const {
    bridge::fail(PyExc_RuntimeError, "%s has a mistake in its kernel: %s", name, fault.c_str());
  }

  const CallState& bound_;
  Scratch<torchbridge_value, 24> values_;
  Scratch<torchbridge_array, 12> arrays_;
  Scratch<int64_t, 4 * kMaxRank> numbers_;
  torchbridge_array* next_array_ = arrays_.data();
  int64_t* next_number_ = numbers_.data();
  std::atomic<bool> has_failed_{false};
  PyObject* type_ = nullptr;
  std::string message_;
};

[[noreturn]] BRIDGE_COLD void refuse_device(const Rules& rules, const ExtensionKernels& kernels,
                                            dl::Device device) {
  std::string served;
  for (const torchbridge_kernel& kernel : kernels.all) {
    served += (served.empty() ? "" : " or ") + device_name({kernel.device_type, kAny});
  }
  if (rules.allocated.size() == rules.specs.size() && is_host(device)) {
    fail(
        PyExc_NotImplementedError,
        "%s has no kernel for the CPU, and no input to give it another device; pass its outputs on "
        "%s, or have the extension declare them with device()",
        kernels.name.c_str(), served.c_str());
  }
  fail(PyExc_NotImplementedError,
       "%s has no kernel for tensors on %s; move them to %s, or use a build of the extension that "
       "has one",
       kernels.name.c_str(), device_name(device).c_str(), served.c_str());
}

}  // namespace

const torchbridge_kernel* ExtensionKernels::for_device(int32_t type) const {
  for (const int32_t wanted : {type, 0}) {
    for (const torchbridge_kernel& kernel : all) {
      if (kernel.device_type == wanted) return &kernel;
    }
  }
  return nullptr;
}

Ref capsule_of(std::unique_ptr<Kernels> kernels) {
  Ref capsule = own(PyCapsule_New(kernels.get(), kCapsuleName, [](PyObject* self) {
    delete static_cast<Kernels*>(PyCapsule_GetPointer(self, kCapsuleName));
  }));
  kernels.release();
  return capsule;
}

const Kernels& kernels_in(PyObject* capsule) {
  const void* kernels = PyCapsule_GetPointer(capsule, kCapsuleName);
  if (!kernels) throw PythonError{};
  return *static_cast<const Kernels*>(kernels);
}

void ExtensionKernels::launch(const CallState& bound, Binding& binding) const {
  const torchbridge_kernel* kernel = for_device(compute_device(binding.device()).type);
  if (!kernel) refuse_device(bound.rules, *this, binding.device());
  const Place place = binding.commit();
  Call call(name.c_str(), bound, place);
  const LaunchGuard guard(place.device);
  const int status = (WithoutGil(), kernel->run(&call, kernel->context));
  call.finish(status);
}

int fail_call(torchbridge_call* call, PyObject* type, const char* message) {
  if (call)
    static_cast<Call*>(call)->fail(type ? type : PyExc_RuntimeError, message ? message : "");
  return -1;
}

}  // namespace bridge

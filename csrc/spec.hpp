// One kernel argument's constraints, as torchbridge/_signature.py compiles them.
#pragma once

#include <bitset>
#include <vector>

#include "array.hpp"

namespace bridge {

// A named axis during one bind.
struct NamedAxis {
  int64_t size = -1;
  PyObject* set_by = nullptr;  // The name of the argument that gave the size; borrowed.
};

class Spec {
 public:
  // `axis_names` is the signature's tuple of them.
  Spec(PyObject* compiled, PyObject* axis_names);

  // Raises ValueError at the first broken constraint. Records the named axes that it is first to
  // see.
  void check(const Array& array, NamedAxis* named) const;

  PyObject* name() const { return name_.get(); }
  bool writes() const { return writes_; }
  bool optional() const { return optional_; }
  // False where the spec places the argument by itself: on the CPU, or on a numbered device.
  bool shares_device() const { return device_.type != dl::kCpu && device_.id < 0; }

 private:
  static constexpr int64_t kAny = -1;

  struct Axis {
    int64_t size;
    int64_t name;  // Index into the axis names, or kAny.
  };

  void check_shape(const Axes& axes, NamedAxis* named) const;

  Ref name_, axis_names_, dtypes_text_, shape_text_;
  std::bitset<256> dtypes_;
  bool any_shape_, contiguous_, writes_, optional_;
  std::vector<Axis> axes_;
  uintptr_t align_;
  dl::Device device_;  // Either field may be kAny.
};

Ref device_name(dl::Device device);

}  // namespace bridge

#include "spec.hpp"

#include "tuples.hpp"

namespace bridge {
namespace {

Ref shape_of(const Axes& axes) { return int_tuple(axes.shape(), axes.ndim()); }
Ref strides_of(const Axes& axes) { return int_tuple(axes.strides(), axes.ndim()); }

}  // namespace

Ref device_name(dl::Device device) {
  static Hook name("torchbridge._devices", "name");
  return name("(ii)", device.type, device.id);
}

Spec::Spec(PyObject* compiled, PyObject* axis_names) : axis_names_(Ref::share(axis_names)) {
  PyObject *name, *dtypes, *dtypes_text, *axes, *shape_text;
  int contiguous, writes, optional;
  unsigned long long align;
  if (!PyArg_ParseTuple(compiled, "UO!UOUpK(ii)pp", &name, &PyTuple_Type, &dtypes, &dtypes_text,
                        &axes, &shape_text, &contiguous, &align, &device_.type, &device_.id,
                        &writes, &optional)) {
    throw PythonError{};
  }
  name_ = Ref::share(name);
  dtypes_text_ = Ref::share(dtypes_text);
  shape_text_ = Ref::share(shape_text);
  contiguous_ = contiguous;
  writes_ = writes;
  optional_ = optional;
  align_ = align;

  for (Py_ssize_t i = 0; i < PyTuple_Size(dtypes); ++i) {
    dtypes_.set(dtype_of_entry(PyTuple_GetItem(dtypes, i)).index);
  }
  if (dtypes_.none()) dtypes_.set();

  any_shape_ = axes == Py_None;
  for (Py_ssize_t i = 0; !any_shape_ && i < bridge::check(PyTuple_Size(axes)); ++i) {
    long long size, index;
    if (!PyArg_ParseTuple(PyTuple_GetItem(axes, i), "LL", &size, &index)) throw PythonError{};
    if (index >= PyTuple_Size(axis_names)) fail(PyExc_ValueError, "no axis name %lld", index);
    axes_.push_back({size, index});
  }
}

void Spec::check_shape(const Axes& axes, NamedAxis* named) const {
  if (static_cast<size_t>(axes.ndim()) != axes_.size()) {
    fail(PyExc_ValueError, "%U: expected rank %zu, shape %U, got rank %d, shape %R", name(),
         axes_.size(), shape_text_.get(), axes.ndim(), shape_of(axes).get());
  }
  for (int i = 0; i < axes.ndim(); ++i) {
    const long long size = axes.shape()[i];
    const Axis& axis = axes_[i];
    if (axis.name < 0) {
      if (axis.size == kAny || axis.size == size) continue;
      fail(PyExc_ValueError, "%U: axis %d is %lld, got %lld", name(), i,
           static_cast<long long>(axis.size), size);
    }
    NamedAxis& shared = named[axis.name];
    if (!shared.set_by) {
      shared = {size, name()};
    } else if (shared.size != size) {
      fail(PyExc_ValueError, "%U: axis %d is %U = %lld (from %U), got %lld", name(), i,
           PyTuple_GetItem(axis_names_.get(), axis.name), static_cast<long long>(shared.size),
           shared.set_by, size);
    }
  }
}

void Spec::check(const Array& array, NamedAxis* named) const {
  const Layout& layout = array.layout;
  if (!dtypes_[array.dtype->index]) {
    fail(PyExc_ValueError, "%U: expected dtype %U, got %s", name(), dtypes_text_.get(),
         array.dtype->name.c_str());
  }
  if (!any_shape_) check_shape(layout.axes, named);
  if (device_.type != kAny) {
    const dl::Device device = compute_device(layout.device);
    if (device.type != device_.type || (device_.id != kAny && device.id != device_.id)) {
      fail(PyExc_ValueError, "%U: expected device %U, got %U", name(), device_name(device_).get(),
           device_name(device).get());
    }
  }
  if (contiguous_ && !layout.is_c_contiguous()) {
    fail(PyExc_ValueError,
         "%U: expected C-contiguous memory, got strides %R for shape %R; call contiguous() first",
         name(), strides_of(layout.axes).get(), shape_of(layout.axes).get());
  }
  if (layout.data & (align_ - 1) && layout.size() > 0) {
    fail(PyExc_ValueError,
         "%U: expected a pointer aligned to %zu bytes, got alignment %zu; pass a clone()", name(),
         align_, layout.alignment());
  }
  if (!writes_) return;
  if (array.readonly) {
    fail(PyExc_ValueError, "%U: expected writable memory, got a read-only array", name());
  }
  if (layout.may_overlap_itself()) {
    fail(PyExc_ValueError,
         "%U: expected writable memory that does not overlap itself, got strides %R for shape %R; "
         "pass a contiguous array",
         name(), strides_of(layout.axes).get(), shape_of(layout.axes).get());
  }
}

}  // namespace bridge

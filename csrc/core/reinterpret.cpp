// The same bytes, read another way.
#include <algorithm>
#include <cinttypes>

#include "base/arguments.hpp"
#include "core/view_object.hpp"

namespace bridge {
namespace {

// As in torch and NumPy, the last axis takes up a change of element size.
Axes with_itemsize(const Layout& source, int64_t itemsize) {
  const Axes& axes = source.axes;
  if (itemsize == source.itemsize) return axes;
  const int last = axes.ndim() - 1;
  if (last < 0 || (axes.shape()[last] > 1 && axes.strides()[last] != 1 && source.size())) {
    reject("a dtype of another size needs a contiguous last axis; pass shape and strides too");
  }
  int64_t shape[kMaxRank], strides[kMaxRank];
  std::copy_n(axes.shape(), last, shape);
  const int64_t row = axes.shape()[last] * source.itemsize;
  bool divides = row % itemsize == 0;
  for (int axis = 0; axis < last; ++axis) {
    const int64_t bytes = axes.strides()[axis] * source.itemsize;
    divides &= shape[axis] <= 1 || bytes % itemsize == 0;
    strides[axis] = bytes >> trailing_zeros(itemsize);
  }
  if (!divides) {
    reject("shape %.100s with strides %.100s does not divide into %" PRId64
           "-byte elements; pass shape and strides too",
           tuple_text(axes.shape(), last + 1).c_str(), tuple_text(axes.strides(), last + 1).c_str(),
           itemsize);
  }
  shape[last] = row / itemsize;
  strides[last] = 1;
  Axes result;
  result.assign(last + 1, shape, strides);
  return result;
}

// Fills in one size of -1.
void infer_axis(int64_t* shape, int ndim, int64_t nbytes, int64_t itemsize) {
  if (std::count(shape, shape + ndim, -1) != 1) return;
  int64_t rest = -itemsize;
  bool overflows = false;
  for (int axis = 0; axis < ndim; ++axis) overflows |= multiply_overflows(rest, shape[axis], rest);
  if (overflows || rest <= 0 || nbytes < 0 || nbytes % rest) {
    reject("no size for -1 makes shape %.200s hold the view's %" PRId64 " bytes",
           tuple_text(shape, ndim).c_str(), nbytes);
  }
  *std::find(shape, shape + ndim, -1) = nbytes / rest;
}

// `skipped` is the bytes before the new first element.
Axes new_axes(const Layout& source, int64_t itemsize, int64_t skipped, PyObject* shape,
              PyObject* strides) {
  if (shape == Py_None && strides == Py_None) return with_itemsize(source, itemsize);
  int64_t sizes[kMaxRank];
  int ndim = source.axes.ndim();
  if (shape == Py_None) {
    std::copy_n(source.axes.shape(), ndim, sizes);
  } else {
    ndim = parse_axes(shape, "shape", sizes);
    infer_axis(sizes, ndim, source.size() * source.itemsize - std::max<int64_t>(skipped, 0),
               itemsize);
  }
  Axes axes;
  if (strides != Py_None || source.is_c_contiguous()) {
    parse_strides(ndim, sizes, strides, axes);
  } else {
    axes = with_itemsize(source, itemsize);
    if (!std::equal(sizes, sizes + ndim, axes.shape(), axes.shape() + axes.ndim())) {
      reject("a new shape needs a C-contiguous view; pass strides too");
    }
  }
  return axes;
}

}  // namespace

void reinterpret(Array& array, PyObject* dtype, PyObject* shape, PyObject* strides,
                 PyObject* offset) {
  const DType& element = dtype == Py_None ? *array.dtype : parse_dtype(dtype);
  const int64_t elements = offset == Py_None ? 0 : parse_int64(offset, "offset");
  blaming_arguments([&] {
    Layout& layout = array.layout;
    const Extent limit = layout.measure();
    int64_t skipped;
    if (multiply_overflows(elements, layout.itemsize, skipped) || skipped < limit.low ||
        skipped > limit.high) {
      reject("offset %" PRId64 " lies outside the view's bytes [%" PRId64 ", %" PRId64 ") from ptr",
             elements, limit.low, limit.high);
    }
    layout.axes = new_axes(layout, element.itemsize, skipped, shape, strides);
    array.set_dtype(element);
    const Extent extent = layout.measure();
    if (extent.low < limit.low - skipped || extent.high > limit.high - skipped) {
      reject("the new layout spans bytes [%" PRId64 ", %" PRId64 ") from byte %" PRId64
             " after ptr, outside the view's [%" PRId64 ", %" PRId64 "); pass a smaller shape",
             extent.low, extent.high, skipped, limit.low, limit.high);
    }
    layout.data += skipped;
  });
}

}  // namespace bridge

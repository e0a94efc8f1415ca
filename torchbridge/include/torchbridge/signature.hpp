// torchbridge.Signature from C++: one declaration checks the arguments against each other,
// allocates the outputs and orders the streams. It takes any array, and autograd does not see the
// call; for tensors, prefer operator.hpp. Needs table 1.1 or later. With nanobind:
//
//   #include <torchbridge/nanobind.hpp>
//   using torchbridge::Spec;
//
//   static const torchbridge::Signature rmsnorm(
//       "D % 8 == 0", "ld % 8 == 0",
//       Spec("x").dtype("float16, bfloat16").shape("T, D").strides("ld, 1").align(16),
//       Spec("weight").like("x").shape("D").contiguous(),
//       Spec("out").like("x").contiguous().allocate().restrict());
//
//   torchbridge::Outputs norm(nb::handle x, nb::handle weight, float eps, nb::handle out,
//                             nb::handle stream) {
//     auto args = rmsnorm.bind({x, weight, out}, stream);  // Also makes their device current.
//     const auto [rows, width, ld] = args.dims("T", "D", "ld");
//     torchbridge::dispatch<__half, __nv_bfloat16>(args[0].dtype, [&](auto type) {
//       using T = typename decltype(type)::type;
//       launch(args.stream(), args.data<const T>(0), args.data<const T>(1), args.data<T>(2), rows,
//              width, ld, eps);
//     });
//     return args.finish();  // Hands the stream back, and returns `out`.
//   }
//
//   NB_MODULE(kernels, m) {
//     m.def("norm", norm, "x"_a, "weight"_a, "eps"_a, "out"_a = nb::none(),
//           "stream"_a = nb::none());
//   }
#ifndef TORCHBRIDGE_SIGNATURE_HPP
#define TORCHBRIDGE_SIGNATURE_HPP

#include "checked_array.hpp"
#include "dispatch.hpp"
#include "spec.hpp"

#include <algorithm>
#include <memory>
#include <optional>
#include <vector>

namespace torchbridge {

// What Bound::finish() gives: None, one output, or a tuple. Return it from a bound function, or
// release() it as a new reference.
struct Outputs : detail::OwnedObject {
  using OwnedObject::OwnedObject;
};

namespace detail {

// A borrowed PyObject*, or anything that has one as ptr(), such as nb::handle or py::object.
struct Handle {
  Handle(PyObject* raw = nullptr) : object(raw) {}
  template <class Wrapper, class = decltype(std::declval<const Wrapper&>().ptr())>
  Handle(const Wrapper& wrapper) : object(wrapper.ptr()) {}
  PyObject* object;
};

struct BlameExtension {
  void operator()(const char* name, const std::string& fault) const {
    fail("the extension's code has a mistake: '%s' %s", name, fault.c_str());
  }
};

}  // namespace detail

// The checked arguments of one launch, counted in the order of the parameters. It keeps their
// memory alive and their device current. Any thread may use its members up to set_dim().
// The rest take the GIL if the caller has released it.
template <size_t Count>
class Bound {
 public:
  ~Bound() {
    const detail::HoldGil gil;
    const detail::Reference bound = std::move(bound_);
    guard_.reset();
    if (finished_) return;
    // Work may have been queued before an exception, or without a call to finish().
    detail::Reference unwinding = detail::fetch_exception();
    if (api_.unbind(bound.get()) < 0) PyErr_WriteUnraisable(nullptr);
    detail::restore_exception(std::move(unwinding));
  }
  Bound(const Bound&) = delete;
  Bound& operator=(const Bound&) = delete;

  torchbridge_device device() const { return place_.device; }
  void* stream() const { return place_.stream; }  // Launch on this. Null on the host.

  const torchbridge_array& operator[](size_t index) const {
    if (index >= Count)
      detail::fail("the extension's code asks for argument %zu, but its signature has %zu", index,
                   Count);
    if (finished_)
      detail::fail("%s: the extension's code uses it after finish()", specs_[index].spec.name);
    if (specs_[index].kind != TORCHBRIDGE_PARAMETER_ARRAY) {
      detail::fail(
          "%s is not one array; the extension's code should use items() for a list, and dim() for "
          "a scalar",
          specs_[index].spec.name);
    }
    return arrays_[index];
  }
  bool has(size_t index) const { return (*this)[index].ndim >= 0; }

  // Null for an absent argument. T must have the argument's dtype, or be void, and must be const
  // unless its spec writes.
  template <class T>
  T* data(size_t index) const {
    return argument(index).template data<T>();
  }

  // All zeros for an absent argument.
  template <class T, int Rank>
  Span<T, Rank> span(size_t index) const {
    return argument(index).template span<T, Rank>();
  }

  // The value of a dimension or a scalar, or a dtype's code; 0 where only an absent argument has
  // it.
  int64_t dim(const char* name) const {
    int64_t value = 0;
    raise_if_failed(api_.bound_dimension(bound_.get(), name, &value, 1), "dim", name);
    return value;
  }
  template <class... Names>
  std::array<int64_t, sizeof...(Names)> dims(Names... names) const {
    return {dim(names)...};
  }

  // Says how many rows the kernel wrote of the outputs whose first axis is "name<=N".
  void set_dim(const char* name, int64_t count) {
    raise_if_failed(detail::table_1_2("set_dim()").set_dimension(bound_.get(), name, count),
                    "set_dim", name);
  }

  // The sizes of a name that is declared as "*B", or the values of a name for each item in turn.
  std::vector<int64_t> axes(const char* name) const {
    int longest = 1;
    for (size_t i = 0; i < Count; ++i) {
      if (specs_[i].kind == TORCHBRIDGE_PARAMETER_LIST) longest = (std::max)(longest, length(i));
    }
    const int32_t room = longest * TORCHBRIDGE_MAX_RANK;
    const std::unique_ptr<int64_t[]> sizes(new int64_t[room]);
    const int count = api_.bound_dimension(bound_.get(), name, sizes.get(), room);
    raise_if_failed(count, "axes", name);
    return {sizes.get(), sizes.get() + count};
  }

  // The arrays of a list; none if it is absent. An absent item has ndim -1.
  std::vector<torchbridge_array> items(size_t index) const {
    const detail::HoldGil gil = detail::gil_for("items()");
    const int count = length(index);
    std::vector<torchbridge_array> all(static_cast<size_t>(count));
    detail::throw_if_failed(
        api_.bound_items(bound_.get(), static_cast<int32_t>(index), 0, all.data(), count));
    return all;
  }

  // Call it once the work is queued. It makes the arrays' own streams wait for the launch, lets go
  // of the memory, and returns the outputs.
  Outputs finish() {
    const detail::HoldGil gil = detail::gil_for("finish()");
    Outputs outputs(detail::own(api_.bound_outputs(bound_.get())));
    finished_ = true;
    detail::throw_if_failed(api_.unbind(bound_.get()));
    return outputs;
  }

 private:
  friend class Signature;

  Bound(PyObject* signature, const torchbridge_parameter* specs,
        const detail::Handle (&handles)[Count], PyObject* stream)
      : api_(detail::table()), specs_(specs) {
    PyObject* objects[Count];
    for (size_t i = 0; i < Count; ++i) objects[i] = handles[i].object;
    bound_ = detail::own(api_.bind(signature, objects, int32_t{Count}, stream, arrays_, &place_));
    guard_.emplace(place_.device);
  }

  detail::CheckedArray<detail::BlameExtension> argument(size_t index) const {
    constexpr uint32_t writes =
        TORCHBRIDGE_SPEC_WRITES | TORCHBRIDGE_SPEC_ALLOCATE | TORCHBRIDGE_SPEC_SCRATCH;
    const torchbridge_array& array = (*this)[index];
    const torchbridge_spec& spec = specs_[index].spec;
    // As an absent array is null, any type will do for it.
    return {spec.name, array, array.ndim < 0 || spec.flags & writes, {}};
  }

  // For the entries that set no exception on a worker.
  static void raise_if_failed(int status, const char* member, const char* name) {
    if (status >= 0) return;
    if (detail::is_python_thread()) throw PythonError();
    detail::fail(
        "the extension's code calls %s() for '%s' in a way that its signature does not "
        "allow; check the name, and any count",
        member, name);
  }

  int length(size_t index) const {
    const detail::HoldGil gil = detail::gil_for("axes()");
    const int count = detail::table_1_2("a list").bound_items(
        bound_.get(), static_cast<int32_t>(index), 0, nullptr, 0);
    detail::throw_if_failed(count);
    return count;
  }

  const torchbridge_api& api_;
  const torchbridge_parameter* specs_;
  detail::Reference bound_;
  std::optional<DeviceGuard> guard_;
  bool finished_ = false;
  torchbridge_place place_;
  torchbridge_array arrays_[Count];
};

// Takes parameters and conditions in any order. Making one does not touch Python, so it may be a
// static; the first bind checks the declaration. Threads may share it. It must outlive what it
// binds.
class Signature {
 public:
  template <class... Items>
  explicit Signature(const Items&... items) {
    (add(items), ...);
  }
  ~Signature() {
    if (PyObject* declared = declared_) detail::imported_table.load()->drop(declared);
  }

  // One object for each parameter, with null or None for one that is absent or to be allocated.
  // `stream` is as in Python; without one, it is torch's current stream.
  template <size_t Count>
  [[nodiscard]] Bound<Count> bind(const detail::Handle (&objects)[Count],
                                  detail::Handle stream = {}) const {
    const detail::HoldGil gil = detail::gil_for("bind()");
    return Bound<Count>(ptr(), specs_.data(), objects, stream.object);
  }

  // The torchbridge.Signature, as a borrowed reference.
  PyObject* ptr() const {
    PyObject* declared = declared_.load(std::memory_order_acquire);
    if (declared) return declared;
    const detail::HoldGil gil = detail::gil_for("Signature::ptr()");
    detail::make_introductions();
    detail::Reference made = detail::own(declare());
    return declared_.compare_exchange_strong(declared, made.get()) ? made.release() : declared;
  }

 private:
  void add(const detail::Parameter& parameter) { specs_.push_back(parameter.fields_); }
  void add(const char* condition) { conditions_.push_back(condition); }

  // A declaration that table 1.1 can take still runs on it.
  PyObject* declare() const {
    const auto count = static_cast<int32_t>(specs_.size());
    const auto conditions = static_cast<int32_t>(conditions_.size());
    std::vector<torchbridge_spec> arrays;
    for (const torchbridge_parameter& one : specs_) {
      if (one.kind || one.wanted || one.spec.flags >= TORCHBRIDGE_SPEC_COPY) {
        return detail::table_1_2("bind()").declare_parameters(specs_.data(), count,
                                                              conditions_.data(), conditions);
      }
      arrays.push_back(one.spec);
    }
    return detail::table().declare(arrays.data(), count, conditions_.data(), conditions);
  }

  std::vector<torchbridge_parameter> specs_;
  std::vector<const char*> conditions_;
  mutable std::atomic<PyObject*> declared_{};
};

}  // namespace torchbridge

#endif  // TORCHBRIDGE_SIGNATURE_HPP

// Tensor: an array of one dtype, rank and kind of device, which owns its memory. Needs table 1.1.
#ifndef TORCHBRIDGE_TENSOR_HPP
#define TORCHBRIDGE_TENSOR_HPP

#include "python.hpp"

namespace torchbridge {

namespace detail {

// The Python references that the copies of one Tensor share, so that a copy needs no GIL.
struct Holding {
  std::atomic<size_t> count;
  PyObject *object, *owner, *pending;
  Holding* next_spare;
};

// Dead holdings, kept so that a call allocates nothing. The GIL guards the list, and without a GIL
// each thread has its own.
struct Spares {
  static constexpr int kMost = 32;
  Holding* first = nullptr;
  int count = 0;
#ifdef Py_GIL_DISABLED
  ~Spares() {
    while (first) delete std::exchange(first, first->next_spare);
    count = kMost;
  }
#endif
};
#ifdef Py_GIL_DISABLED
TORCHBRIDGE_PER_MODULE inline thread_local Spares spares;
#else
TORCHBRIDGE_PER_MODULE inline Spares spares;
#endif

// One counted pointer to a Holding. Copy it and let it die on any thread.
class Share {
 public:
  Share() = default;
  Share(const Share& other) noexcept : holding_(other.holding_) {
    if (holding_) holding_->count.fetch_add(1, std::memory_order_relaxed);
  }
  Share(Share&& other) noexcept : holding_(std::exchange(other.holding_, nullptr)) {}
  Share& operator=(Share other) noexcept {
    std::swap(holding_, other.holding_);
    return *this;
  }
  ~Share() {
    if (holding_ && leave(holding_)) destroy(holding_);
  }

  PyObject* object() const { return holding_ ? holding_->object : nullptr; }
  PyObject*& pending() const { return holding_->pending; }

  // The rest needs the GIL. This one steals `owner` and `pending`, and is false without memory.
  bool start(PyObject* object, PyObject* owner, PyObject* pending) noexcept {
    drop_now();
    if (Spares& list = spares; list.first) {
      holding_ = std::exchange(list.first, list.first->next_spare);
      --list.count;
    } else if (!(holding_ = new (std::nothrow) Holding)) {
      Py_XDECREF(owner);
      Py_XDECREF(pending);
      PyErr_NoMemory();
      return false;
    }
    Py_INCREF(object);
    holding_->count.store(1, std::memory_order_relaxed);
    holding_->object = object;
    holding_->owner = owner;
    holding_->pending = pending;
    return true;
  }

  // Copies a share that no other thread can see, which spares the first copy an atomic operation.
  void copy_private(const Share& other) noexcept {
    drop_now();
    if (other.holding_->count.load(std::memory_order_acquire) != 1) return void(*this = other);
    holding_ = other.holding_;
    holding_->count.store(2, std::memory_order_relaxed);
  }

  void drop_now() noexcept {
    Holding* holding = std::exchange(holding_, nullptr);
    if (!holding || !leave(holding)) return;
    Py_XDECREF(holding->pending);
    Py_XDECREF(holding->owner);
    Py_DECREF(holding->object);
    if (Spares& list = spares; list.count < Spares::kMost) {
      holding->next_spare = std::exchange(list.first, holding);
      ++list.count;
    } else {
      delete holding;
    }
  }

 private:
  // Whether this was the last share.
  static bool leave(Holding* holding) {
    return holding->count.load(std::memory_order_acquire) == 1 ||
           holding->count.fetch_sub(1, std::memory_order_acq_rel) == 1;
  }

  static void destroy(Holding* holding) {
    for (PyObject* each : {holding->pending, holding->owner, holding->object}) {
      imported_table.load()->drop(each);
    }
    delete holding;
  }

  Holding* holding_ = nullptr;
};

template <class Value>
struct Conversion;

}  // namespace detail

// A non-const T declares a write. Copies share the memory. It may be read, copied and destroyed on
// any thread, though the last copy takes the GIL to die, as from() and empty() take it. It has any
// strides, so index it by (); to index data(), use a ContiguousTensor.
template <class T, int Rank, int32_t Device = TORCHBRIDGE_CPU, bool IsContiguous = false>
class Tensor {
  static_assert(Rank >= 0 && Rank <= TORCHBRIDGE_MAX_RANK, "the rank must be from 0 to 64");

 public:
  // Holds nothing, and is None in Python.
  Tensor() = default;

  // Reads any array, with no binding library. An error starts with `name`. A write is marked now.
  static Tensor from(PyObject* object, const char* name = nullptr) {
    const detail::HoldGil gil = detail::gil_for("Tensor::from()");
    Tensor tensor;
    torchbridge_array array;
    const torchbridge_demand demand = {detail::element_dtype<T>(), Rank, Device, alignof(T),
                                       kFlags};
    if (!tensor.take(object, name, demand, array)) throw PythonError();
    tensor.describe(array);
    if (!tensor.has_its_order(name)) throw PythonError();
    detail::throw_if_failed(tensor.commit());
    return tensor;
  }

  // A new, uninitialised, C-contiguous torch.Tensor on `device`, such as another Tensor's.
  static Tensor empty(const std::array<int64_t, Rank>& shape, torchbridge_device device) {
    const detail::HoldGil gil = detail::gil_for("Tensor::empty()");
    // Torch has no device of its own for pinned or managed memory.
    for (const int32_t type : {TORCHBRIDGE_CPU, TORCHBRIDGE_CUDA}) {
      if (detail::is_on(device, type)) device.type = type;
    }
    const detail::Reference made = detail::own(
        detail::table().allocate(detail::element_dtype<T>(), device, Rank, shape.data()));
    Tensor tensor;
    torchbridge_array array;
    const torchbridge_demand demand = {detail::element_dtype<T>(), Rank, Device, 0, 0};
    if (!tensor.take(made.get(), "the new tensor", demand, array)) throw PythonError();
    tensor.describe(array);
    return tensor;
  }
  static Tensor empty(const std::array<int64_t, Rank>& shape) {
    static_assert(Device == TORCHBRIDGE_CPU, "say which device: empty(shape, x.device())");
    return empty(shape, {TORCHBRIDGE_CPU, 0});
  }

  // A span, like a pointer, is valid for as long as a copy of this Tensor lives.
  const Span<T, Rank>& span() const& { return span_; }
  void span() const&& = delete;
  T* data() const { return span_.data; }
  const std::array<int64_t, Rank>& shape() const { return span_.shape; }
  const std::array<int64_t, Rank>& strides() const { return span_.strides; }
  int64_t shape(size_t axis) const { return span_.shape[axis]; }
  int64_t stride(size_t axis) const { return span_.strides[axis]; }
  int64_t size() const { return span_.size(); }

  bool is_contiguous() const {
    if (size() == 0) return true;
    int64_t expected = 1;
    for (size_t axis = Rank; axis-- > 0; expected *= shape(axis)) {
      if (shape(axis) != 1 && stride(axis) != expected) return false;
    }
    return true;
  }

  template <class... Index>
  T& operator()(Index... index) const {
    static_assert(Device == TORCHBRIDGE_CPU, "this memory may be on a device: index its span()");
    return span_(index...);
  }

  torchbridge_device device() const { return device_; }
  // The data is ready on this: torch's current stream when the array was read. Null on the host.
  void* stream() const { return stream_; }
  // The object that was passed or made, as a borrowed reference; null if this holds nothing.
  PyObject* ptr() const { return share_.object(); }

 private:
  friend struct detail::Conversion<Tensor>;

  // Not TORCHBRIDGE_READONLY, which is slower, and whose pointer into copy-on-write storage would
  // go stale if a later argument wrote to the same tensor.
  static constexpr uint32_t kFlags = std::is_const_v<T> ? 0u : uint32_t{TORCHBRIDGE_WRITES};

  // Holds the array, with no effect on it yet. False with an exception set.
  bool take(PyObject* object, const char* name, const torchbridge_demand& demand,
            torchbridge_array& array) noexcept {
    const torchbridge_api* api = detail::table_or_null();
    PyObject* pending;
    return api && api->take(object, name, &demand, &array, &pending) == 0 &&
           share_.start(object, static_cast<PyObject*>(array.owner), pending);
  }

  void describe(const torchbridge_array& array) noexcept {
    span_.data = static_cast<T*>(array.data);
    for (size_t axis = 0; axis != Rank; ++axis) {
      span_.shape[axis] = array.shape[axis];
      span_.strides[axis] = array.strides[axis];
    }
    device_ = array.device;
    stream_ = array.stream;
  }

  // False with an exception set.
  bool has_its_order(const char* name) const noexcept {
    if (!IsContiguous || is_contiguous()) return true;
    PyErr_Format(PyExc_ValueError,
                 "%s%sexpected a C-contiguous array; pass one, as from contiguous()",
                 name ? name : "", name ? ": " : "");
    return false;
  }

  // Marks the write and orders the stream, once.
  int commit() noexcept {
    if (!share_.pending()) return 0;
    const detail::Reference pending(std::exchange(share_.pending(), nullptr));
    return detail::table_or_null()->commit(pending.get(), kFlags);
  }

  Span<T, Rank> span_{};
  torchbridge_device device_{};
  void* stream_ = nullptr;
  detail::Share share_;
};

// Refuses an array that is not packed in C order, so that data()[i] is right.
template <class T, int Rank, int32_t Device = TORCHBRIDGE_CPU>
using ContiguousTensor = Tensor<T, Rank, Device, true>;

}  // namespace torchbridge

#endif  // TORCHBRIDGE_TENSOR_HPP

// What the casters of nanobind and pybind11 share. Nothing here is public.
//
// A binding library reads each argument, and only once all have matched does it ask for their
// values. So reading has no effect, and the marks and stream waits are committed in the second
// step.
#ifndef TORCHBRIDGE_CONVERSION_HPP
#define TORCHBRIDGE_CONVERSION_HPP

#include "tensor.hpp"

namespace torchbridge::detail {

enum class Match {
  kYes,
  kNo,       // Another overload may take it. No exception is set.
  kRefused,  // For a reason that a signature cannot show, which is set as the exception.
};

// A type's name in a signature. Both libraries read "@a@b@" as a for a parameter and b for a
// result.
struct Text {
  char chars[2048]{};
  size_t size = 0;

  constexpr Text operator+(const char* more) const {
    Text joined = *this;
    while (*more) joined.chars[joined.size++] = *more++;
    return joined;
  }
  constexpr Text operator+(const Text& more) const { return *this + more.chars; }
  constexpr Text operator+(int number) const {
    Text joined = number < 10 ? *this : *this + number / 10;
    joined.chars[joined.size++] = static_cast<char>('0' + number % 10);
    return joined;
  }
};

// The name as a library's `descr`.
template <class Descr, class Value, size_t... Index>
constexpr Descr spell(std::index_sequence<Index...>) {
  return Descr(Conversion<Value>::name.chars[Index]...);
}

// Each Conversion has a name, and, all with the GIL:
//   read(object, value)  fills `value`, with no effect on the object
//   each(value, visit)   calls `visit` on each Tensor inside
//   write(value)         a new reference, or null with an exception set
template <class T, int Rank, int32_t Device, bool IsContiguous>
struct Conversion<Tensor<T, Rank, Device, IsContiguous>> {
  using Value = Tensor<T, Rank, Device, IsContiguous>;

  static constexpr Text name =
      Text() + "typing.Annotated[@numpy.typing.ArrayLike@torch.Tensor@, '" +
      dtype_name(element_dtype<T>()) + ", rank " + Rank + ", " +
      (Device == kAnyDevice ? "any device" : device_name(Device)) +
      (IsContiguous ? ", contiguous" : "") + (std::is_const_v<T> ? "']" : ", writable']");

  static Match read(PyObject* object, Value& value) noexcept {
    if (PyCapsule_CheckExact(object)) return refuse_capsule(object);
    // The rest is compared here, so that passing over an overload raises nothing.
    static constexpr torchbridge_demand demand = {TORCHBRIDGE_OTHER, -1, 0, alignof(T),
                                                  Value::kFlags};
    torchbridge_array array;
    if (!value.take(object, nullptr, demand, array)) return explain(object, value, array);
    if (!fits(array)) return Match::kNo;
    value.describe(array);
    return value.has_its_order(nullptr) ? Match::kYes : Match::kRefused;
  }

  template <class Visit>
  static void each(Value& value, Visit&& visit) {
    if (value.ptr()) visit(value.share_, [&] { return value.commit(); });
  }

  static PyObject* write(const Value& value) noexcept {
    PyObject* object = value.ptr() ? value.ptr() : Py_None;
    Py_INCREF(object);
    return object;
  }

 private:
  static bool fits(const torchbridge_array& array) {
    return array.dtype == element_dtype<T>() && array.ndim == Rank &&
           (Device == kAnyDevice || is_on(array.device, Device));
  }

  static Match refuse_capsule(PyObject* capsule) {
    if (!PyCapsule_IsValid(capsule, "dltensor") &&
        !PyCapsule_IsValid(capsule, "dltensor_versioned")) {
      return Match::kNo;
    }
    PyErr_SetString(
        PyExc_TypeError,
        "a DLPack capsule can be read only once, so a call that fails would destroy it; "
        "pass torchbridge.view(capsule)");
    return Match::kRefused;
  }

  // What is not an array, or is one for another overload, is not refused.
  static Match explain(PyObject* object, Value& value, torchbridge_array& array) {
    Reference reason = fetch_exception();
    if (PyErr_GivenExceptionMatches(reason.get(), PyExc_TypeError)) return Match::kNo;
    if (PyErr_GivenExceptionMatches(reason.get(), PyExc_Exception)) {
      const torchbridge_demand nothing = {TORCHBRIDGE_OTHER, -1, 0, 0, TORCHBRIDGE_READONLY};
      if (value.take(object, nullptr, nothing, array) && !fits(array)) return Match::kNo;
      PyErr_Clear();
    }
    restore_exception(std::move(reason));
    return Match::kRefused;
  }
};

// One argument of one call. It is made and destroyed with the GIL, and outlives the parameter.
template <class Value>
class Argument {
 public:
  Argument() = default;
  Argument(Argument&&) = default;
  ~Argument() {
    Conversion<Value>::each(value_, [](Share& share, auto) { share.drop_now(); });
    kept_.drop_now();
  }

  // With `last_chance` false, the library has another pass to make, so a refusal can wait.
  Match read(PyObject* object, bool last_chance) noexcept {
    Match match = Match::kRefused;
    try {
      match = Conversion<Value>::read(object, value_);
    } catch (const std::bad_alloc&) {
      PyErr_NoMemory();
    }
    if (match != Match::kRefused || last_chance || !PyErr_ExceptionMatches(PyExc_Exception)) {
      return match;
    }
    PyErr_Clear();
    return Match::kNo;
  }

  bool has_effects() {
    bool any = false;
    Conversion<Value>::each(value_, [&](Share& share, auto) { any = any || share.pending(); });
    return any;
  }

  // False with an exception set.
  bool commit() noexcept {
    bool done = true;
    Conversion<Value>::each(value_, [&](Share&, auto commit) { done = done && commit() == 0; });
    return done;
  }

  Value& value() { return value_; }

  // A parameter may die without the GIL. The share that stays here spares it from taking that.
  Value&& give() {
    Conversion<Value>::each(value_, [&](Share& share, auto) {
      if (!kept_.object()) kept_.copy_private(share);
    });
    return std::move(value_);
  }

 private:
  Value value_;
  Share kept_;
};

}  // namespace torchbridge::detail

#endif  // TORCHBRIDGE_CONVERSION_HPP

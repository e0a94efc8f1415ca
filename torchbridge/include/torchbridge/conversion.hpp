// What the casters of nanobind and pybind11 share. Nothing here is public.
//
// A binding library reads each argument, and only once all have matched does it ask for their
// values. So reading has no effect, and the marks and stream waits are committed in the second
// step. The libraries' own casters for containers ask for each value as they read it, which is too
// early, so containers of tensors are converted here as well.
#ifndef TORCHBRIDGE_CONVERSION_HPP
#define TORCHBRIDGE_CONVERSION_HPP

#include "tensor.hpp"

#include <optional>
#include <vector>

namespace torchbridge::detail {

enum class Match {
  kYes,
  kNo,       // Another overload may take it. No exception is set.
  kRefused,  // For a reason that a signature cannot show, which is set as the exception.
};

// A type's name in a signature. Both libraries read "@a@b@" as a for a parameter and b for a
// result.
struct Text {
  char chars[512]{};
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
template <class T, int Rank, int32_t Device>
struct Conversion<Tensor<T, Rank, Device>> {
  using Value = Tensor<T, Rank, Device>;

  static constexpr Text name = Text() +
                               "typing.Annotated[@numpy.typing.ArrayLike@torch.Tensor@, '" +
                               dtype_name(element_dtype<T>()) + ", rank " + Rank + ", " +
                               (Device == kAnyDevice ? "any device" : device_name(Device)) +
                               (std::is_const_v<T> ? "']" : ", writable']");

  static Match read(PyObject* object, Value& value) noexcept {
    if (PyCapsule_CheckExact(object)) return refuse_capsule(object);
    // The rest is compared here, so that passing over an overload raises nothing.
    static constexpr torchbridge_demand demand = {TORCHBRIDGE_OTHER, -1, 0, alignof(T),
                                                  Value::kFlags};
    torchbridge_array array;
    if (!value.take(object, nullptr, demand, array)) return explain(object, value, array);
    if (!fits(array)) return Match::kNo;
    value.describe(array);
    return Match::kYes;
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

  // What is no array, or is one for another overload, is not refused.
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

template <class Item>
struct Conversion<std::optional<Item>> {
  static constexpr Text name = Conversion<Item>::name + " | None";

  static Match read(PyObject* object, std::optional<Item>& value) {
    value.reset();
    return object == Py_None ? Match::kYes : Conversion<Item>::read(object, value.emplace());
  }

  template <class Visit>
  static void each(std::optional<Item>& value, Visit&& visit) {
    if (value) Conversion<Item>::each(*value, visit);
  }

  static PyObject* write(const std::optional<Item>& value) noexcept {
    if (value) return Conversion<Item>::write(*value);
    Py_INCREF(Py_None);
    return Py_None;
  }
};

// Only a list or a tuple: an array is a sequence too, of rows that nobody meant.
template <class Item>
struct Conversion<std::vector<Item>> {
  static constexpr Text name =
      Text() + "@collections.abc.Sequence@list@[" + Conversion<Item>::name + "]";

  static Match read(PyObject* object, std::vector<Item>& value) {
    if (!PyList_Check(object) && !PyTuple_Check(object)) return Match::kNo;
    const Reference items(PySequence_Tuple(object));  // Reading an item may change a list.
    if (!items) return Match::kRefused;
    value.assign(static_cast<size_t>(PyTuple_Size(items.get())), Item());
    Py_ssize_t index = 0;
    for (Item& item : value) {
      const Match match = Conversion<Item>::read(PyTuple_GetItem(items.get(), index++), item);
      if (match != Match::kYes) return match;
    }
    return Match::kYes;
  }

  template <class Visit>
  static void each(std::vector<Item>& value, Visit&& visit) {
    for (Item& item : value) Conversion<Item>::each(item, visit);
  }

  static PyObject* write(const std::vector<Item>& value) noexcept {
    Reference list(PyList_New(static_cast<Py_ssize_t>(value.size())));
    if (!list) return nullptr;
    Py_ssize_t index = 0;
    for (const Item& item : value) {
      PyObject* object = Conversion<Item>::write(item);
      if (!object) return nullptr;
      PyList_SetItem(list.get(), index++, object);
    }
    return list.release();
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

// Derives a library's type_caster from `Caster` for each type that has a Conversion.
#define TORCHBRIDGE_CASTER(Caster, ...)        \
  template <class T, int Rank, int32_t Device> \
  struct type_caster<__VA_ARGS__> : Caster<__VA_ARGS__> {};
#define TORCHBRIDGE_CASTERS(Caster)                                                            \
  TORCHBRIDGE_CASTER(Caster, torchbridge::Tensor<T, Rank, Device>)                             \
  TORCHBRIDGE_CASTER(Caster, std::optional<torchbridge::Tensor<T, Rank, Device>>)              \
  TORCHBRIDGE_CASTER(Caster, std::vector<torchbridge::Tensor<T, Rank, Device>>)                \
  TORCHBRIDGE_CASTER(Caster, std::optional<std::vector<torchbridge::Tensor<T, Rank, Device>>>) \
  TORCHBRIDGE_CASTER(Caster, std::vector<std::optional<torchbridge::Tensor<T, Rank, Device>>>)

#endif  // TORCHBRIDGE_CONVERSION_HPP

// Containers of tensors. The libraries' own casters ask for each item's value as they read it, so
// they would mark a tensor before a later argument has matched. Nothing here is public.
#ifndef TORCHBRIDGE_CONTAINERS_HPP
#define TORCHBRIDGE_CONTAINERS_HPP

#include "conversion.hpp"

#include <optional>
#include <tuple>
#include <variant>
#include <vector>

namespace torchbridge::detail {

template <class First, class... Rest>
constexpr Text joined_names([[maybe_unused]] const char* separator) {
  return (Conversion<First>::name + ... + (Text() + separator + Conversion<Rest>::name));
}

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

// A tuple, a pair or an array.
template <class Value, class Indices = std::make_index_sequence<std::tuple_size_v<Value>>>
struct FixedConversion;

template <class Value, size_t... Index>
struct FixedConversion<Value, std::index_sequence<Index...>> {
  template <size_t Which>
  using Item = std::tuple_element_t<Which, Value>;

  static constexpr Text name = Text() + "tuple[" + joined_names<Item<Index>...>(", ") + "]";

  static Match read(PyObject* object, Value& value) {
    if (!PyList_Check(object) && !PyTuple_Check(object)) return Match::kNo;
    const Reference items(PySequence_Tuple(object));
    if (!items) return Match::kRefused;
    Match match =
        PyTuple_Size(items.get()) == Py_ssize_t{sizeof...(Index)} ? Match::kYes : Match::kNo;
    ((match = match != Match::kYes
                  ? match
                  : Conversion<Item<Index>>::read(PyTuple_GetItem(items.get(), Index),
                                                  std::get<Index>(value))),
     ...);
    return match;
  }

  template <class Visit>
  static void each(Value& value, Visit&& visit) {
    (Conversion<Item<Index>>::each(std::get<Index>(value), visit), ...);
  }

  // The items are Tensors, whose write cannot fail.
  static PyObject* write(const Value& value) noexcept {
    return PyTuple_Pack(sizeof...(Index),
                        Reference(Conversion<Item<Index>>::write(std::get<Index>(value))).get()...);
  }
};

template <class... Items>
struct Conversion<std::tuple<Items...>> : FixedConversion<std::tuple<Items...>> {};
template <class First, class Second>
struct Conversion<std::pair<First, Second>> : FixedConversion<std::pair<First, Second>> {};
template <class Item, size_t Count>
struct Conversion<std::array<Item, Count>> : FixedConversion<std::array<Item, Count>> {};

template <class... Items>
struct Conversion<std::variant<Items...>> {
  using Value = std::variant<Items...>;

  static constexpr Text name = joined_names<Items...>(" | ");

  // The first alternative that matches, or else the first refusal.
  static Match read(PyObject* object, Value& value) {
    Reference reason;
    const auto decides = [&](Match match) {
      if (match != Match::kRefused) return match == Match::kYes;
      if (!PyErr_ExceptionMatches(PyExc_Exception)) return true;  // Such as Ctrl-C.
      if (Reference found = fetch_exception(); !reason) reason = std::move(found);
      return false;
    };
    if ((decides(Conversion<Items>::read(object, value.template emplace<Items>())) || ...)) {
      return PyErr_Occurred() ? Match::kRefused : Match::kYes;
    }
    if (!reason) return Match::kNo;
    restore_exception(std::move(reason));
    return Match::kRefused;
  }

  template <class Visit>
  static void each(Value& value, Visit&& visit) {
    std::visit([&](auto& item) { Conversion<std::decay_t<decltype(item)>>::each(item, visit); },
               value);
  }

  static PyObject* write(const Value& value) noexcept {
    return std::visit(
        [](const auto& item) { return Conversion<std::decay_t<decltype(item)>>::write(item); },
        value);
  }
};

}  // namespace torchbridge::detail

// Derives a library's type_caster from `Caster` for each type that has a Conversion. The shapes are
// spelled out, since each must be more specialised than the library's own caster.
// clang-format off
#define TORCHBRIDGE_OF_ONE class T, int Rank, int32_t Device, bool Packed
#define TORCHBRIDGE_OF_MORE class... Ts, int... Ranks, int32_t... Devices, bool... Packeds
#define TORCHBRIDGE_ONE torchbridge::Tensor<T, Rank, Device, Packed>
#define TORCHBRIDGE_MORE torchbridge::Tensor<Ts, Ranks, Devices, Packeds>
#define TORCHBRIDGE_CASTER(Caster, ...) struct type_caster<__VA_ARGS__> : Caster<__VA_ARGS__> {};
#define TORCHBRIDGE_CASTERS(Caster)                                                \
  template <TORCHBRIDGE_OF_ONE>                                                    \
  TORCHBRIDGE_CASTER(Caster, TORCHBRIDGE_ONE)                                      \
  template <TORCHBRIDGE_OF_ONE>                                                    \
  TORCHBRIDGE_CASTER(Caster, std::optional<TORCHBRIDGE_ONE>)                       \
  template <TORCHBRIDGE_OF_ONE>                                                    \
  TORCHBRIDGE_CASTER(Caster, std::vector<TORCHBRIDGE_ONE>)                         \
  template <TORCHBRIDGE_OF_ONE>                                                    \
  TORCHBRIDGE_CASTER(Caster, std::optional<std::vector<TORCHBRIDGE_ONE>>)          \
  template <TORCHBRIDGE_OF_ONE>                                                    \
  TORCHBRIDGE_CASTER(Caster, std::vector<std::optional<TORCHBRIDGE_ONE>>)          \
  template <TORCHBRIDGE_OF_ONE, size_t Count>                                      \
  TORCHBRIDGE_CASTER(Caster, std::array<TORCHBRIDGE_ONE, Count>)                   \
  template <TORCHBRIDGE_OF_ONE, class Ts, int Ranks, int32_t Devices, bool Packeds>\
  TORCHBRIDGE_CASTER(Caster, std::pair<TORCHBRIDGE_ONE, TORCHBRIDGE_MORE>)         \
  template <TORCHBRIDGE_OF_ONE, TORCHBRIDGE_OF_MORE>                               \
  TORCHBRIDGE_CASTER(Caster, std::tuple<TORCHBRIDGE_ONE, TORCHBRIDGE_MORE...>)     \
  template <TORCHBRIDGE_OF_ONE, TORCHBRIDGE_OF_MORE>                               \
  TORCHBRIDGE_CASTER(Caster, std::variant<TORCHBRIDGE_ONE, TORCHBRIDGE_MORE...>)
// clang-format on

#endif  // TORCHBRIDGE_CONTAINERS_HPP

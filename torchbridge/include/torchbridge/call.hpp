// What an operator's kernel gets. operator.hpp has an example.
#ifndef TORCHBRIDGE_CALL_HPP
#define TORCHBRIDGE_CALL_HPP

#include "checked_array.hpp"
#include "scalar.hpp"

#include <cmath>
#include <limits>
#include <stdexcept>

namespace torchbridge {

// The checked arguments of one call, by their declared names. Any thread may use it until the
// kernel returns, and nothing here touches Python. A mistake throws std::logic_error.
class Call {
 public:
  explicit Call(torchbridge_call& call) : call_(call) {}

  // The device is current on the kernel's own thread. Launch on the stream; it is null on the host.
  torchbridge_device device() const { return call_.place.device; }
  void* stream() const { return call_.place.stream; }

  // False for what is optional and was left out, and for an output that was not asked for.
  bool has(const char* name) const { return find(name).count >= 0; }

  // An absent array has ndim -1.
  const torchbridge_array& operator[](const char* name) const { return *one_array(name).arrays; }

  // Null for an absent array. T must have its dtype, or be void, and must be const unless its Spec
  // writes. Only contiguous() or strides() in that Spec says where the other elements are.
  template <class T>
  T* data(const char* name) const {
    return argument(one_array(name), 0).data<T>();
  }
  // For any strides. All zeros for an absent array.
  template <class T, int Rank>
  Span<T, Rank> span(const char* name) const {
    return argument(one_array(name), 0).span<T, Rank>();
  }

  // The same for the items of a list. One that is absent has none.
  int64_t length(const char* name) const {
    const int64_t count = list(name).count;
    return count < 0 ? 0 : count;
  }
  const torchbridge_array& item(const char* name, int64_t index) const {
    return list_with(name, index).arrays[index];
  }
  template <class T>
  T* data(const char* name, int64_t index) const {
    return argument(list_with(name, index), index).data<T>();
  }
  template <class T, int Rank>
  Span<T, Rank> span(const char* name, int64_t index) const {
    return argument(list_with(name, index), index).span<T, Rank>();
  }

  // The value of a dimension, an integer or a flag; 0 where only what is absent has it.
  int64_t dim(const char* name) const {
    const torchbridge_value& value = find(name);
    if (value.kind != TORCHBRIDGE_PARAMETER_INT && value.kind != TORCHBRIDGE_PARAMETER_BOOL) {
      blame_kind(value, "an integer");
    }
    if (value.writes && value.integer < 0) {
      blame(name, "is the count that it reports by set_dim(); for the room, ask for the bound");
    }
    return value.integer;
  }
  template <class... Names>
  std::array<int64_t, sizeof...(Names)> dims(Names... names) const {
    return {dim(names)...};
  }
  // A tuple, the sizes of a name that is declared as "*B", or a name's value for each item in turn.
  // The shapes of a list's items are joined, so to tell those apart, use item().
  std::vector<int64_t> axes(const char* name) const {
    const torchbridge_value& value = find(name);
    if (value.kind != TORCHBRIDGE_PARAMETER_TUPLE) blame_kind(value, "several numbers");
    return {value.items, value.items + (value.count < 0 ? 0 : value.count)};
  }

  // T is as in Scalar<T>; a ScalarDtype gives a constant such as TORCHBRIDGE_INT8. A number that
  // does not fit in T is the caller's mistake, and throws std::overflow_error.
  template <class T>
  auto scalar(const char* name) const {
    const torchbridge_value& value = find(name);
    if (value.count < 0) blame(name, "is absent; test has() first");
    if constexpr (std::is_same_v<T, std::vector<int64_t>>) {
      return axes(name);
    } else if constexpr (std::is_same_v<T, ScalarDtype>) {
      if (value.kind != TORCHBRIDGE_PARAMETER_DTYPE) blame_kind(value, "a dtype");
      return static_cast<uint32_t>(value.integer);
    } else if constexpr (std::is_floating_point_v<T>) {
      if (value.kind != TORCHBRIDGE_PARAMETER_FLOAT) return static_cast<T>(dim(name));
      if (std::isfinite(value.real) && std::fabs(value.real) > (std::numeric_limits<T>::max)())
        refuse_range(name);
      return static_cast<T>(value.real);
    } else {
      static_assert(std::is_integral_v<T>, "T is as in Scalar<T>");
      const int64_t number = dim(name);
      if (static_cast<int64_t>(static_cast<T>(number)) != number ||
          (std::is_unsigned_v<T> && number < 0)) {
        refuse_range(name);
      }
      return static_cast<T>(number);
    }
  }

  // Says how many rows the kernel wrote of the outputs whose first axis is "name<=N".
  void set_dim(const char* name, int64_t count) const {
    torchbridge_value& value = find(name);
    if (value.kind != TORCHBRIDGE_PARAMETER_INT || !value.writes) {
      blame(name, "cannot be set; only a name as in 'kept<=N' can");
    }
    if (count < 0) blame(name, "cannot be " + std::to_string(count) + "; report a count of rows");
    value.integer = count;
  }

 private:
  torchbridge_value& find(const char* name) const {
    if (torchbridge_value* value = torchbridge_find(&call_, name)) return *value;
    blame_name(name);
  }

  const torchbridge_value& one_array(const char* name) const {
    const torchbridge_value& value = find(name);
    if (value.kind != TORCHBRIDGE_PARAMETER_ARRAY) blame_kind(value, "one array");
    return value;
  }

  const torchbridge_value& list(const char* name) const {
    const torchbridge_value& value = find(name);
    if (value.kind != TORCHBRIDGE_PARAMETER_LIST) blame_kind(value, "a list");
    return value;
  }

  const torchbridge_value& list_with(const char* name, int64_t index) const {
    const torchbridge_value& value = list(name);
    if (index < 0 || index >= value.count) {
      blame(name, "has no item " + std::to_string(index) + "; stay below length()");
    }
    return value;
  }

  struct Blame {
    void operator()(const char* name, const std::string& fault) const { call.blame(name, fault); }
    const Call& call;
  };
  detail::CheckedArray<Blame> argument(const torchbridge_value& value, int64_t index) const {
    return {value.name, value.arrays[index], value.writes != 0, {*this}};
  }

  [[noreturn]] void refuse_range(const char* name) const {
    throw std::overflow_error(name + std::string(" is beyond the range that ") + call_.name +
                              " can take; pass a number in range");
  }

  [[noreturn]] void blame(const char* name, const std::string& fault) const {
    throw std::logic_error(call_.name + (" has a mistake in its kernel: '" + std::string(name)) +
                           "' " + fault);
  }

  [[noreturn]] void blame_name(const char* name) const {
    std::string known;
    for (int64_t i = 0; i < call_.count; ++i)
      known.append(i ? ", " : "").append(call_.values[i].name);
    blame(name ? name : "", "is not declared; use one of " + known);
  }

  [[noreturn]] void blame_kind(const torchbridge_value& value, const char* wanted) const {
    constexpr const char* kUses[] = {"an array; use data() or span()",
                                     "a list; use length(), and give an index",
                                     "an integer; use dim()",
                                     "a flag; use scalar<bool>()",
                                     "a real number; use scalar<double>()",
                                     "several numbers; use axes()",
                                     "a dtype; use scalar<ScalarDtype>()"};
    blame(value.name, "is read as " + (wanted + std::string(", but is ")) + kUses[value.kind]);
  }

  torchbridge_call& call_;
};

}  // namespace torchbridge

#endif  // TORCHBRIDGE_CALL_HPP

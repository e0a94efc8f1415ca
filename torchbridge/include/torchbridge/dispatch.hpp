// From a dtype at run time to a C++ type.
#ifndef TORCHBRIDGE_DISPATCH_HPP
#define TORCHBRIDGE_DISPATCH_HPP

#include "python.hpp"

namespace torchbridge {
namespace detail {

template <class T>
struct Type {
  using type = T;
};

struct UnlistedDtype : PythonError {
  using PythonError::PythonError;
};

}  // namespace detail

// Calls `body(type)` for the one of Types that has `dtype`, which is then decltype(type)::type.
// Raises a ValueError if there is none. Needs no GIL.
template <class... Types, class Body>
void dispatch(uint32_t dtype, Body&& body) {
  static_assert(sizeof...(Types) > 0, "list the types: dispatch<float, double>(dtype, body)");
  if (((dtype == detail::element_dtype<Types>() && (void(body(detail::Type<Types>())), true)) ||
       ...)) {
    return;
  }
  std::string names;
  for (const uint32_t each : {detail::element_dtype<Types>()...}) {
    names.append(names.empty() ? "" : " or ").append(detail::dtype_name(each));
  }
  detail::fail<detail::UnlistedDtype>("expected dtype %s, got %s", names.c_str(),
                                      detail::dtype_name(dtype));
}

}  // namespace torchbridge

#endif  // TORCHBRIDGE_DISPATCH_HPP

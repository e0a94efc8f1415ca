// Scalar parameters for a torchbridge::Signature. No other header includes this one, since many
// programs have a Scalar of their own.
#ifndef TORCHBRIDGE_SCALAR_HPP
#define TORCHBRIDGE_SCALAR_HPP

#include "spec.hpp"

#include <vector>

namespace torchbridge {

// Stands for torch.dtype in Scalar<ScalarDtype>.
struct ScalarDtype;

// A parameter that is no array. T is bool, an integer or floating type, std::vector<int64_t> for a
// tuple, or ScalarDtype. Needs table 1.2.
template <class T>
class Scalar : public detail::Parameter {
 public:
  explicit Scalar(const char* name) {
    constexpr bool tuple = std::is_same_v<T, std::vector<int64_t>>;
    static_assert(std::is_arithmetic_v<T> || tuple || std::is_same_v<T, ScalarDtype>,
                  "a scalar is a number, a bool, a std::vector<int64_t> or a ScalarDtype");
    fields_.spec.name = name;
    fields_.kind = std::is_same_v<T, bool>       ? TORCHBRIDGE_PARAMETER_BOOL
                   : std::is_integral_v<T>       ? TORCHBRIDGE_PARAMETER_INT
                   : std::is_floating_point_v<T> ? TORCHBRIDGE_PARAMETER_FLOAT
                   : tuple                       ? TORCHBRIDGE_PARAMETER_TUPLE
                                                 : TORCHBRIDGE_PARAMETER_DTYPE;
  }

  Scalar& optional() {
    fields_.spec.flags = TORCHBRIDGE_SPEC_OPTIONAL;
    return *this;
  }
};

}  // namespace torchbridge

#endif  // TORCHBRIDGE_SCALAR_HPP

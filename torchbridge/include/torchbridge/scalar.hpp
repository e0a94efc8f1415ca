// Scalar parameters. Only operator.hpp includes this header, since many programs have a Scalar of
// their own.
#ifndef TORCHBRIDGE_SCALAR_HPP
#define TORCHBRIDGE_SCALAR_HPP

#include "spec.hpp"

#include <vector>

namespace torchbridge {

// Stands for torch.dtype in Scalar<ScalarDtype>.
struct ScalarDtype;

// A parameter that is not an array. T is bool, an integer or floating type, std::vector<int64_t>
// for a tuple, or ScalarDtype. Needs table 1.2.
template <class T>
class Scalar : public detail::Parameter {
  using Default =
      std::conditional_t<std::is_floating_point_v<T>, double,
                         std::conditional_t<std::is_same_v<T, ScalarDtype>, uint32_t, T>>;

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

  // For an Operator. A dtype's default is a constant such as TORCHBRIDGE_INT8.
  Scalar(const char* name, const Default& preset) : Scalar(name) {
    fields_.spec.flags = TORCHBRIDGE_SPEC_DEFAULT;
    if constexpr (std::is_floating_point_v<T>) {
      fields_.real = preset;
    } else if constexpr (std::is_arithmetic_v<Default>) {
      fields_.integer = static_cast<int64_t>(preset);
      // So that it is refused, and does not wrap round.
      if (std::is_unsigned_v<T> && fields_.integer < 0) fields_.real = static_cast<double>(preset);
    } else {
      items_ = std::make_shared<const T>(preset);
      fields_.items = items_->data();
      fields_.integer = static_cast<int64_t>(items_->size());
    }
  }

  Scalar& optional() {
    fields_.spec.flags |= TORCHBRIDGE_SPEC_OPTIONAL;
    return *this;
  }

 private:
  std::shared_ptr<const std::vector<int64_t>> items_;
};

}  // namespace torchbridge

#endif  // TORCHBRIDGE_SCALAR_HPP

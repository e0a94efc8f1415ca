// All that serves only torch before 2.14, where has_cheap_handles() is false.
#pragma once

namespace bridge::before_2_14 {

// Each fills in its part of the Fallbacks in torch/routes.hpp.
void init_handles();
void init_table();

}  // namespace bridge::before_2_14

// Whether memory is reached twice. Both take layouts that have passed measure().
#pragma once

#include "contract/layout.hpp"

namespace bridge {

// False proves that no two indices share an element. Only hand-picked strides, which interleave
// two axes, can give true without an overlap.
BRIDGE_NOINLINE bool may_overlap_itself(const Layout& layout);

// False proves that the two share no byte. The answer is exact unless hand-picked strides make the
// search too long, and then it is true.
bool may_overlap(const Layout& a, const Layout& b);

}  // namespace bridge

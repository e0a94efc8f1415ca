// StridedView's DLPack C exchange table.
#pragma once

#include "base/python.hpp"

namespace bridge {

Ref exchange_table_capsule();

}  // namespace bridge

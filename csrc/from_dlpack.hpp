// DLPack producers and capsules to an Array.
#pragma once

#include "array.hpp"

namespace bridge {

// The type's exchange table of major version 1, or null.
const dl::ExchangeTable* exchange_table_of(PyTypeObject* type);

// Takes ownership of `managed`: its deleter runs once, even where this throws.
void adopt(dl::Versioned* managed, Array& out);

}  // namespace bridge

// A compiled signature, read from the records that torchbridge/_signature/rules.py makes.
#pragma once

#include "base/upcalls.hpp"
#include "contract/rules.hpp"

namespace bridge {

// The rules, and what a call from Python needs besides. It holds only strings, so it takes no part
// in garbage collection.
struct Declaration : Rules {
  explicit Declaration(const Record& record);

  std::vector<Ref> names;            // Of the parameters.
  std::vector<Ref> dimension_names;  // None for axes that are shared without a name.
  // So many parameters come first that have no keyword, and so many that have a position.
  Py_ssize_t positional_only = 0, positional = 0;
  Ref keywords;  // A tuple of the other names; null for none.
};

}  // namespace bridge

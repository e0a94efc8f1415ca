"""What the extension calls on its rarer paths. csrc/base/upcalls.hpp lists the entries."""

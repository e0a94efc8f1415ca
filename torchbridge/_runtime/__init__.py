"""What the extension calls on its slow paths. csrc/base/upcalls.hpp lists the entries."""

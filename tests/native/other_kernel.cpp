// Someone else's kernel for an operator of ours. It returns its input, which is in the first slot.
#include <torch/csrc/stable/library.h>

STABLE_TORCH_LIBRARY_IMPL(from_cpp, CPU, library) {
  library.impl("double", [](StableIValue*, uint64_t, uint64_t) {});
}

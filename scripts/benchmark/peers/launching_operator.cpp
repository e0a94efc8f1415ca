// A C++ operator that makes the launch of source_races.py by hand. Python sets the two pointers.
#include <stdexcept>
#include <torchbridge/operator.hpp>

using namespace torchbridge;

extern "C" {
int (*launch_kernel)(void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                     void*, void**, void**);
void* kernel;
}

namespace {

void launch(Call& call) {
  const float *x = call.data<const float>("x"), *y = call.data<const float>("y");
  float* out = call.data<float>("out");
  int count = static_cast<int>(call.dim("N"));
  void* parameters[] = {&x, &y, &out, &count};
  const unsigned blocks = (static_cast<unsigned>(count) + 255) / 256;
  if (launch_kernel(kernel, blocks, 1, 1, 256, 1, 1, 0, call.stream(), parameters, nullptr)) {
    throw std::runtime_error("the launch failed");
  }
}

const Operator add = Operator("sources::in_cpp", Spec("x").dtype("float32").shape("N").contiguous(),
                              Spec("y").dtype("float32").shape("N").contiguous(),
                              Spec("out").like("x").contiguous().allocate())
                         .on(TORCHBRIDGE_CUDA, launch);

}  // namespace

TORCHBRIDGE_MODULE(launching_operator, add)

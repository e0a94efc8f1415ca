// The declarations. The checks, the outputs, the schemas and the fake kernels all come from these.
#include "kernels.hpp"

using namespace torchbridge;

static Operator forward() {
  Operator op("example::rmsnorm",
              Spec("x").dtype("float32, float16, bfloat16").shape("*B, D").contiguous().copy(),
              Spec("weight").like("x").shape("D").contiguous().copy(), Scalar<double>("eps", 1e-6),
              Spec("out").like("x").contiguous().allocate().restrict());
#ifdef RMSNORM_CUDA
  op.on(TORCHBRIDGE_CUDA, forward_on_cuda);
#endif
  return op.on(TORCHBRIDGE_CPU, forward_on_cpu);
}

static Operator backward() {
  Operator op("example::rmsnorm_backward", Spec("grad_out").like("x").contiguous().copy(),
              Spec("x").dtype("float32, float16, bfloat16").shape("*B, D").contiguous().copy(),
              Spec("weight").like("x").shape("D").contiguous().copy(), Scalar<double>("eps"),
              Spec("scales").dtype("float32").shape("*B").contiguous().scratch(),
              Spec("grad_x").like("x").contiguous().allocate().restrict(),
              Spec("grad_weight").like("weight").contiguous().allocate().restrict());
#ifdef RMSNORM_CUDA
  op.on(TORCHBRIDGE_CUDA, backward_on_cuda);
#endif
  return op.on(TORCHBRIDGE_CPU, backward_on_cpu);
}

TORCHBRIDGE_MODULE(_kernels, forward(), backward())

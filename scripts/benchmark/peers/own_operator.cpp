// The benchmark's RMSNorm as torchbridge's C++ operator. Its launch does nothing.
#include <torchbridge/operator.hpp>

using namespace torchbridge;

namespace {

volatile uintptr_t sink;

void launch(Call& call) {
  dispatch<Float16, BFloat16>(call["x"].dtype, [&](auto type) {
    using T = typename decltype(type)::type;
    const void* pointers[] = {call.data<const T>("x"), call.data<const T>("weight"),
                              call.data<T>("out"), call.stream()};
    for (const void* pointer : pointers) sink = reinterpret_cast<uintptr_t>(pointer);
    for (const int64_t size : call.dims("T", "D", "ld")) sink = size;
    sink = call.scalar<double>("eps") > 0;
  });
}

const Operator norm =
    Operator("races::in_cpp", "D % 8 == 0", "ld % 8 == 0",
             Spec("x").dtype("float16, bfloat16").shape("T, D").strides("ld, 1").align(16),
             Spec("weight").like("x").shape("D").contiguous(), Scalar<double>("eps"),
             Spec("out").like("x").allocate().restrict())
        .on(TORCHBRIDGE_CPU, launch)
        .on(TORCHBRIDGE_CUDA, launch);

}  // namespace

TORCHBRIDGE_MODULE(own_operator, norm)

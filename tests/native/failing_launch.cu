// A launch that no device accepts, since its block is too large.
#include <torchbridge/operator.hpp>

__global__ void nothing() {}

TORCHBRIDGE_MODULE(failing_launch,
                   torchbridge::Operator("small::failing_launch", torchbridge::Spec("x").writes())
                       .on(torchbridge::kAnyDevice, [](torchbridge::Call& call) {
                         if (call.device().type == TORCHBRIDGE_CPU) return;
                         nothing<<<1, 1 << 20, 0, static_cast<cudaStream_t>(call.stream())>>>();
                       }))

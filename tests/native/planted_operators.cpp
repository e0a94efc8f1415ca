// Pairs of operators for tests/testing. With `bug` set, each has one fault of a common kind.
#include <torchbridge/operator.hpp>

using namespace torchbridge;

namespace {

Spec vector(const char* name) { return Spec(name).dtype("float32").shape("N").contiguous(); }
const Scalar<bool> bug("bug", false);

// Sums blocks of four into scratch memory, and then those sums.
void sum_in_two_steps(Call& call, bool clears) {
  const float* x = call.data<const float>("x");
  float *partial = call.data<float>("partial"), *out = call.data<float>("out");
  const int64_t n = call.dim("N"), blocks = (n + 3) / 4;
  for (int64_t i = 0; clears && i < blocks; ++i) partial[i] = 0;
  for (int64_t i = 0; i < n; ++i) partial[i / 4] += x[i];
  *out = 0;
  for (int64_t i = 0; i < blocks; ++i) *out += partial[i];
}

Operator two_steps(const char* name, const char* room) {
  return Operator(name, vector("x"), bug,
                  Spec("partial").dtype("float32").shape(room).contiguous().scratch(),
                  Spec("out").dtype("float32").shape("").allocate());
}

void positives(Call& call, int64_t extra) {
  const float* x = call.data<const float>("x");
  int64_t kept = 0;
  for (int64_t i = 0; i < call.dim("N"); ++i) {
    if (x[i] > 0) call.data<float>("out")[kept++] = x[i];
  }
  call.set_dim("kept", std::min(kept + extra, call.dim("N")));
}

void copy_as(Call& call, int64_t itemsize) {
  const auto* from = static_cast<const char*>(call.data<const void>("x"));
  std::copy_n(from, call.dim("N") * itemsize, static_cast<char*>(call.data<void>("out")));
}

void add_bias(Call& call) {
  const auto x = call.span<const float, 2>("x");
  const auto bias = call.span<const float, 1>("bias");
  const auto out = call.span<float, 2>("out");
  for (int64_t t = 0; t < x.shape[0]; ++t) {
    for (int64_t d = 0; d < x.shape[1]; ++d) {
      out(t, d) = x(t, d) + (!bias.data ? 0 : call.scalar<bool>("bug") ? bias.data[d] : bias(d));
    }
  }
}

void decay(Call& call) {
  for (int64_t k = 0; k < call.length("xs"); ++k) {
    const int64_t n = call.item("xs", call.scalar<bool>("bug") ? 0 : k).shape[0];
    for (int64_t i = 0; i < n; ++i) call.data<float>("xs", k)[i] *= 0.5f;
  }
}

}  // namespace

TORCHBRIDGE_MODULE(
    planted_operators,
    two_steps("planted::small_scratch", "N//4 if bug else (N+3)//4")
        .on(TORCHBRIDGE_CPU, [](Call& call) { sum_in_two_steps(call, true); }),
    two_steps("planted::dirty_scratch", "(N+3)//4")
        .on(TORCHBRIDGE_CPU, [](Call& call) { sum_in_two_steps(call, !call.scalar<bool>("bug")); }),
    Operator("planted::count_too_high", vector("x"), bug,
             Spec("out").dtype("float32").shape("kept<=N").contiguous().allocate())
        .on(TORCHBRIDGE_CPU, [](Call& call) { positives(call, call.scalar<bool>("bug")); }),
    Operator("planted::one_itemsize", Spec("x").dtype("float32, float16").shape("N").contiguous(),
             bug, Spec("out").like("x").contiguous().allocate())
        .on(TORCHBRIDGE_CPU,
            [](Call& call) {
              const bool is_half = call["x"].dtype == TORCHBRIDGE_FLOAT16;
              copy_as(call, is_half && !call.scalar<bool>("bug") ? 2 : 4);
            }),
    Operator("planted::packed_bias", Spec("x").dtype("float32").shape("T, D"),
             Spec("bias").like("x").shape("D").optional(), bug, Spec("out").like("x").allocate())
        .on(TORCHBRIDGE_CPU, add_bias),
    Operator("planted::first_items_length", vector("xs").list().writes(), bug)
        .on(TORCHBRIDGE_CPU, decay))

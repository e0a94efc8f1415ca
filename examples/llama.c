/* A gated activation and a rotary embedding, which know nothing of torch and check nothing. */
#include <math.h>
#include <stdint.h>

void gate(const float* gates, const float* values, float* out, int64_t count) {
  for (int64_t i = 0; i < count; ++i) out[i] = gates[i] / (1 + expf(-gates[i])) * values[i];
}

void gate_backward(const float* grad, const float* gates, const float* values, float* d_gates,
                   float* d_values, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const float open = 1 / (1 + expf(-gates[i]));
    d_gates[i] = grad[i] * values[i] * open * (1 + gates[i] * (1 - open));
    d_values[i] = grad[i] * gates[i] * open;
  }
}

/* Turns each pair (i, i + D / 2) of each head. The tables have C sequences, which is B or 1. */
void turn(const float* x, const float* cosines, const float* sines, float* restrict out, int64_t B,
          int64_t L, int64_t H, int64_t D, int64_t C, float direction) {
  const int64_t half = D / 2;
  for (int64_t token = 0; token < B * L; ++token) {
    const int64_t row = token % (C * L) * D;
    for (int64_t head = 0; head < H; ++head, x += D, out += D) {
      for (int64_t i = 0; i < half; ++i) {
        const float cosine = cosines[row + i], sine = direction * sines[row + i];
        out[i] = x[i] * cosine - x[half + i] * sine;
        out[half + i] = x[half + i] * cosine + x[i] * sine;
      }
    }
  }
}

/* Small kernels that know nothing of torch or Python, and check nothing. */
#include <math.h>
#include <stdint.h>

/* The rows of x are `ld` elements apart. D is a multiple of 4. */
void rmsnorm(const float* x, const float* weight, float* restrict out, int64_t T, int64_t D,
             int64_t ld, float eps) {
  for (int64_t t = 0; t < T; ++t, x += ld, out += D) {
    float sums[4] = {0};
    for (int64_t d = 0; d < D; d += 4) {
      for (int lane = 0; lane < 4; ++lane) sums[lane] += x[d + lane] * x[d + lane];
    }
    const float scale = 1 / sqrtf((sums[0] + sums[1] + sums[2] + sums[3]) / (float)D + eps);
    for (int64_t d = 0; d < D; ++d) out[d] = x[d] * scale * weight[d];
  }
}

/* Each row of x holds `half` gates, and then as many values. */
void silu_and_multiply(const float* x, float* restrict out, int64_t rows, int64_t half) {
  for (int64_t row = 0; row < rows; ++row, x += 2 * half, out += half) {
    for (int64_t i = 0; i < half; ++i) out[i] = x[i] / (1 + expf(-x[i])) * x[half + i];
  }
}

/* Turns each pair (i, i + D / 2) of each head by its token's angle. Tokens are `ld` apart. */
void rotate(float* restrict x, const float* angles, int64_t T, int64_t H, int64_t D, int64_t ld) {
  const int64_t half = D / 2;
  for (int64_t t = 0; t < T; ++t, x += ld, angles += half) {
    for (int64_t i = 0; i < half; ++i) {
      const float cosine = cosf(angles[i]), sine = sinf(angles[i]);
      for (int64_t h = 0; h < H; ++h) {
        float* pair = x + h * D + i;
        const float first = pair[0], second = pair[half];
        pair[0] = first * cosine - second * sine;
        pair[half] = second * cosine + first * sine;
      }
    }
  }
}

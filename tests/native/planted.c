/* Pairs of kernels for tests/testing. With `bug` set, each has one fault of a common kind. */
#include <math.h>
#include <stdint.h>
#include <string.h>

#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT
#endif
typedef int64_t i64;

/* An offset as a 32-bit variable holds it, with no undefined behaviour. */
static i64 in_int32(i64 offset) { return (int32_t)(uint32_t)offset; }

EXPORT void one_past_the_end(int bug, const float* x, float* out, i64 n) {
  for (i64 i = 0; i < n + bug; ++i) out[i] = x[i];
}

EXPORT void whole_vectors(int bug, const float* x, float* out, i64 n) {
  const i64 end = bug ? (n + 7) / 8 * 8 : n;
  for (i64 i = 0; i < end; ++i) out[i] = 2 * x[i];
}

EXPORT void no_tail(int bug, const float* x, float* out, i64 n) {
  for (i64 i = 0; i < (bug ? n / 4 * 4 : n); ++i) out[i] = 2 * x[i];
}

EXPORT void one_block(int bug, const float* x, float* out, i64 n) {
  for (i64 i = 0; i < n && (!bug || i < 1024); ++i) out[i] = 2 * x[i];
}

EXPORT void before_the_start(int bug, const float* x, float* out, i64 n) {
  for (i64 i = 0; i < n; ++i) out[i] = x[i] - (i || bug ? x[i - 1] : 0);
}

EXPORT void unmasked_maximum(int bug, const float* x, float* out, i64 n) {
  *out = -INFINITY;
  for (i64 i = 0; i < (bug ? (n + 3) / 4 * 4 : n); ++i) *out = fmaxf(*out, x[i]);
}

EXPORT void unmasked_minimum(int bug, const float* x, float* out, i64 n) {
  *out = INFINITY;
  for (i64 i = 0; i < (bug ? (n + 3) / 4 * 4 : n); ++i) *out = fminf(*out, x[i]);
}

EXPORT void first_of_none(int bug, const float* x, float* out, i64 n) {
  *out = n || bug ? x[0] : -INFINITY;
  for (i64 i = 1; i < n; ++i) *out = fmaxf(*out, x[i]);
}

EXPORT void sum_from_nothing(int bug, const float* x, float* out, i64 n) {
  if (!bug) *out = 0;
  for (i64 i = 0; i < n; ++i) *out += x[i];
}

EXPORT void input_as_workspace(int bug, float* x, float* out, i64 n) {
  for (i64 i = 0; i < n; ++i) out[i] = 1 + (bug ? x[i] = expf(x[i]) : expf(x[i]));
}

EXPORT void aligned_loads(int bug, const float* x, float* out, i64 n) {
  if (bug) x = (const float*)((uintptr_t)x & ~(uintptr_t)15);
  for (i64 i = 0; i < n; ++i) out[i] = 2 * x[i];
}

EXPORT void scale_in_place(int bug, float* x, i64 n) {
  for (i64 i = 0; i < n + bug; ++i) x[i] *= 2;
}

/* Each of these gives the sums of rows. */
EXPORT void packed_rows(int bug, const float* x, float* out, i64 T, i64 D, i64 ld) {
  for (i64 t = 0; t < T; ++t) {
    out[t] = 0;
    for (i64 d = 0; d < D; ++d) out[t] += x[t * (bug ? D : ld) + d];
  }
}

EXPORT void offsets_in_int(int bug, const float* x, float* out, i64 T, i64 D, i64 ld) {
  for (i64 t = 0; t < T; ++t) {
    out[t] = 0;
    for (i64 d = 0; d < D; ++d) out[t] += x[bug ? in_int32(t * ld + d) : t * ld + d];
  }
}

EXPORT void offsets_in_unsigned(int bug, const float* x, float* out, i64 T, i64 D, i64 ld) {
  for (i64 t = 0; t < T; ++t) {
    out[t] = 0;
    for (i64 d = 0; d < D; ++d) out[t] += x[bug ? (uint32_t)(t * ld + d) : t * ld + d];
  }
}

EXPORT void skips_empty_rows(int bug, const float* x, float* out, i64 T, i64 D, i64 ld) {
  for (i64 t = 0; t < T && (D || !bug); ++t) {
    out[t] = 0;
    for (i64 d = 0; d < D; ++d) out[t] += x[t * ld + d];
  }
}

EXPORT void drops_a_column(int bug, const float* x, float* out, i64 T, i64 D, i64 ld) {
  for (i64 t = 0; t < T; ++t) {
    out[t] = 0;
    for (i64 d = 0; d < (bug && D > 32 ? 32 : D); ++d) out[t] += x[t * ld + d];
  }
}

/* Each of these copies rows to an output whose rows are `ld` apart. */
EXPORT void clears_the_gaps(int bug, const float* x, float* out, i64 T, i64 D, i64 ld) {
  for (i64 t = 0; t < T && D; ++t) {
    if (bug && t + 1 < T) memset(out + t * ld, 0, sizeof(float) * (size_t)ld);
    memcpy(out + t * ld, x + t * D, sizeof(float) * (size_t)D);
  }
}

EXPORT void packed_output(int bug, const float* x, float* out, i64 T, i64 D, i64 ld) {
  for (i64 i = 0; i < T * D; ++i) out[bug ? i : i / D * ld + i % D] = x[i];
}

EXPORT void output_offsets_in_int(int bug, const float* x, float* out, i64 T, i64 D, i64 ld) {
  for (i64 i = 0; i < T * D; ++i) {
    out[bug ? in_int32(i / D * ld + i % D) : i / D * ld + i % D] = x[i];
  }
}

EXPORT void histogram(int bug, const i64* index, int32_t* counts, i64 n, i64 bins) {
  for (i64 i = 0; i < bins; ++i) counts[i] = 0;
  for (i64 i = 0; i < n; ++i) {
    if (index[i] >= 0 || bug) ++counts[index[i]];
  }
}

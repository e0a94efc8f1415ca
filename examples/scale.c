/* A C function that knows nothing of torch or Python. */
#include <stdint.h>

void scale(float* data, int64_t rows, int64_t columns, int64_t row_stride, int64_t column_stride,
           float factor) {
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) data[i * row_stride + j * column_stride] *= factor;
  }
}

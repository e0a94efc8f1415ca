// Read again after libcu++, which in CUDA 12.6 makes the first a double and breaks the second.
#undef INFINITY
#undef NAN
#define INFINITY __builtin_bit_cast(float, 0x7f800000)
#define NAN __builtin_bit_cast(float, 0x7fc00000)

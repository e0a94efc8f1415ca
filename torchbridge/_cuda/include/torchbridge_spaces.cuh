// NVRTC refuses these on a lambda, and __host__ by itself. All code is device code here anyway.
#undef __device__
#undef __host__
#define __device__
#define __host__

// What a CUDA kernel takes for granted. It includes nothing, so that a kernel builds quickly.
#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(threads)
#define __syncthreads wait_for_block

#define OF_ONE(name) extern "C" float name##f(float); extern "C" double name(double);
#define OF_TWO(name) extern "C" float name##f(float, float); extern "C" double name(double, double);
OF_ONE(acos) OF_ONE(acosh) OF_ONE(asin) OF_ONE(asinh) OF_ONE(atan) OF_ONE(atanh) OF_ONE(ceil)
OF_ONE(cos) OF_ONE(cosh) OF_ONE(erf) OF_ONE(erfc) OF_ONE(exp) OF_ONE(expm1) OF_ONE(fabs)
OF_ONE(floor) OF_ONE(log) OF_ONE(log1p) OF_ONE(rint) OF_ONE(sin) OF_ONE(sinh) OF_ONE(sqrt)
OF_ONE(tan) OF_ONE(tanh) OF_ONE(trunc) OF_TWO(atan2) OF_TWO(fmod) OF_TWO(pow)

extern "C" void wait_for_block();
struct Index { unsigned x; } blockIdx, threadIdx;

inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline float from_half(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
inline unsigned short to_half(float x) { return __builtin_bit_cast(unsigned short, (_Float16)x); }

template <class T> T __shfl_xor_sync(unsigned, T value, unsigned mask) {
  static T offered[1024];
  offered[threadIdx.x] = value;
  wait_for_block();
  value = offered[threadIdx.x / 32 * 32 + (threadIdx.x ^ mask) % 32];
  wait_for_block();
  return value;
}

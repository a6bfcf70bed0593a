"""The CUDA C that every generated kernel may call."""

# What only a GPU's compiler understands.
INTRINSICS = """\
#define INLINE static __device__ __forceinline__
template <class T> struct alignas(4 * sizeof(T)) Pack { T at[4]; };
template <class T> INLINE Pack<T> load_pack(const T* p) { return *(const Pack<T>*)p; }
template <class T> INLINE void store_pack(T* p, Pack<T> x) { *(Pack<T>*)p = x; }
// Past the processor's own cache, which may hold what was there before another block wrote.
INLINE Pack<float> load_fresh_pack(const float* p) {
  const float4 x = __ldcg((const float4*)p); return {{x.x, x.y, x.z, x.w}}; }
INLINE float from_half(unsigned short x) {
  float y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y; }
INLINE unsigned short to_half(float x) {
  unsigned short y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }
"""

# All threads of a block must call `across_lanes` and `is_last_block` together.
HELPERS = """\
template <class T> INLINE Pack<T> gather_pack(const T* p, long long step) {
  return {{p[0], p[step], p[2 * step], p[3 * step]}}; }
INLINE Pack<float> widened(Pack<float> x) { return x; }
INLINE Pack<float> widened(Pack<unsigned short> x) {
  return {{from_half(x.at[0]), from_half(x.at[1]), from_half(x.at[2]), from_half(x.at[3])}}; }

struct Sum { template <class T> INLINE T of(T a, T b) { return a + b; } };
struct Max { template <class T> INLINE T of(T a, T b) { return a > b || a != a ? a : b; } };
struct Min { template <class T> INLINE T of(T a, T b) { return a < b || a != a ? a : b; } };

INLINE double* exchange_area() { __shared__ double area[256]; return area; }

// Combines, in a fixed order, the parts of `lanes` threads that are `apart`. Each gets the whole.
template <class How, int lanes, int apart, class T> INLINE T across_lanes(T x) {
  #pragma unroll
  for (int bit = apart; bit < lanes * apart && bit < 32; bit *= 2)
    x = How::of(x, (T)__shfl_xor_sync(0xffffffffu, +x, bit));
  if (lanes > 1 && lanes * apart > 32) {
    const int step = apart > 32 ? apart : 32, reach = lanes * apart;
    T* parts = (T*)exchange_area();
    parts[threadIdx.x] = x;
    __syncthreads();
    parts += threadIdx.x / reach * reach + threadIdx.x % step;
    x = parts[0];
    #pragma unroll
    for (int at = step; at < reach; at += step) x = How::of(x, parts[at]);
    __syncthreads();
  }
  return x;
}

// True in the last of `blocks` to get here, which then sees what the others have written.
// The counter is back at zero afterwards.
INLINE bool is_last_block(unsigned* counter, unsigned blocks) {
  __shared__ bool last;
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) { last = atomicInc(counter, blocks - 1) == blocks - 1; __threadfence(); }
  __syncthreads();
  return last;
}
"""

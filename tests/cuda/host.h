// What generated CUDA C needs in order to run on the host. A block's threads are coroutines, each
// run up to its next barrier in turn. The turns go up in one launch and down in the next, so a
// missing barrier gives a wrong result whichever thread should have waited.
#include <setjmp.h>
#include <string.h>
#include <ucontext.h>

#define __global__
#define __shared__ static
#define __launch_bounds__(...)
#define INLINE static inline

// Declared here, because reading <math.h> takes g++ longer than most kernels do.
#define UNARY(name) extern "C" double name(double); extern "C" float name##f(float);
#define BINARY(name) extern "C" double name(double, double); extern "C" float name##f(float, float);
UNARY(sqrt) UNARY(exp) UNARY(log) UNARY(erf) UNARY(floor) UNARY(ceil) UNARY(rint)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(sinh) UNARY(cosh) UNARY(tanh)
UNARY(asin) UNARY(acos) UNARY(atan) UNARY(asinh) UNARY(acosh) UNARY(atanh)
BINARY(pow) BINARY(fmod) BINARY(atan2)
#define fmaf __builtin_fmaf

// CUDA promises these only to within a few last bits, even where the true result is a float. So
// each is one bit off here, but for the values that C fixes: 0, 1, infinity and NaN.
static float inexact(float x) {
  unsigned bits; memcpy(&bits, &x, 4);
  if (x != 0 && x * x != 1 && x - x == 0) bits--;
  memcpy(&x, &bits, 4); return x;
}
#define expf(x) inexact(expf(x))
#define logf(x) inexact(logf(x))
#define powf(x, y) inexact(powf(x, y))
#define sinf(x) inexact(sinf(x))
#define cosf(x) inexact(cosf(x))
#define tanhf(x) inexact(tanhf(x))
#define erff(x) inexact(erff(x))

static struct { unsigned x; } threadIdx, blockIdx;
static jmp_buf scheduler, threads[1024];
static unsigned started;  // threads that wait in `run_thread`
static char stacks[1024][1 << 15];
static void (*kernel)(void**);
static void** arguments;
static bool misaligned;

static enum { RUNNING, WAITING, DONE } states[1024];

// Not swapcontext, which makes a system call each time.
static void jump(jmp_buf from, jmp_buf to) { if (!_setjmp(from)) _longjmp(to, 1); }
static void yield() { jump(threads[threadIdx.x], scheduler); }
static void __syncthreads() { states[threadIdx.x] = WAITING; yield(); }
static float __uint_as_float(unsigned bits) { float x; memcpy(&x, &bits, 4); return x; }
static double __longlong_as_double(long long bits) { double x; memcpy(&x, &bits, 8); return x; }
static float from_half(unsigned short bits) { _Float16 x; memcpy(&x, &bits, 2); return x; }
static unsigned short to_half(float x) { _Float16 y = x; unsigned short bits; memcpy(&bits, &y, 2); return bits; }
template <class T> T atomicAdd(T* cell, T x) { T old = *cell; *cell += x; return old; }

static unsigned atomicInc(unsigned* cell, unsigned top) { unsigned old = *cell; *cell = old < top ? old + 1 : 0; return old; }
static void __threadfence() {}

// It holds up only the warp, which then runs on to the next barrier before any other starts.
static unsigned arrivals[32];
static void warp_barrier() {
  unsigned& count = arrivals[threadIdx.x / 32];
  for (const unsigned goal = count++ / 32 * 32 + 32; count < goal;) yield();
}
template <class T> T __shfl_xor_sync(unsigned, T x, int bit) {
  static T slots[2][1024];
  T* offered = slots[arrivals[threadIdx.x / 32] / 32 % 2];
  offered[threadIdx.x] = x;
  warp_barrier();
  return offered[threadIdx.x ^ bit];
}

template <class T> struct Pack { T at[4]; };
template <class T> T* checked(T* p) { misaligned |= (unsigned long)p % (4 * sizeof(T)) != 0; return p; }
template <class T> Pack<T> load_pack(const T* p) { return *(const Pack<T>*)checked(p); }
template <class T> void store_pack(T* p, Pack<T> x) { *(Pack<T>*)checked(p) = x; }
#define load_fresh_pack load_pack

static void run_thread() { for (;;) { yield(); kernel(arguments); states[threadIdx.x] = DONE; } }

static void start_thread() {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stacks[threadIdx.x = started++], context.uc_stack.ss_size = sizeof stacks[0];
  makecontext(&context, run_thread, 0);
  if (!_setjmp(scheduler)) setcontext(&context);
}

// Returns 1 if only some of a block's threads reach a barrier, and 2 if a pack is misaligned.
extern "C" int launch(void (*entry)(void**), void** given, unsigned grid, unsigned block, int barriers, int downward) {
  kernel = entry, arguments = given, misaligned = false;
  for (blockIdx.x = grid; blockIdx.x--;) {  // backward, because no order is promised
    if (!barriers) {
      for (threadIdx.x = block; threadIdx.x--;) entry(given);
      continue;
    }
    while (started < block) start_thread();
    memset(states, 0, sizeof states), memset(arrivals, 0, sizeof arrivals);
    for (unsigned finished = 0; finished < block;) {
      for (unsigned warp = 0; warp < block; warp += 32)
        for (unsigned count = 32; count;) {
          const unsigned& arrived = arrivals[(downward ? block - 1 - warp : warp) / 32];
          const unsigned before = arrived;
          count = 0;
          for (unsigned t = warp; t < warp + 32; t++) {
            threadIdx.x = downward ? block - 1 - t : t;
            if (states[threadIdx.x] == RUNNING) jump(scheduler, threads[threadIdx.x]);
            count += states[threadIdx.x] == RUNNING;
          }
          if (count && arrived == before) return started = 0, 1;
        }
      finished = 0;
      for (unsigned t = 0; t < block; t++) finished += states[t] == DONE, states[t] = RUNNING;
      if (finished && finished < block) return started = 0, 1;
    }
  }
  return misaligned ? 2 : 0;
}

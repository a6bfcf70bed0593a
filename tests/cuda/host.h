// What generated CUDA C needs in order to run on the host. A block's threads are coroutines, each
// run up to its next barrier in turn. The turns go up in one launch and down in the next, so a
// missing barrier gives a wrong result whichever thread should have waited.
#include <string.h>
#include <ucontext.h>

#define __global__
#define __shared__ static
#define __launch_bounds__(threads)

// Declared here, because reading <math.h> takes g++ longer than most kernels do.
#define UNARY(name) extern "C" double name(double); extern "C" float name##f(float);
#define BINARY(name) extern "C" double name(double, double); extern "C" float name##f(float, float);
UNARY(sqrt) UNARY(exp) UNARY(log) UNARY(erf) UNARY(floor) UNARY(ceil) UNARY(rint)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(sinh) UNARY(cosh) UNARY(tanh)
UNARY(asin) UNARY(acos) UNARY(atan) UNARY(asinh) UNARY(acosh) UNARY(atanh)
BINARY(pow) BINARY(fmod) BINARY(atan2)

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
static ucontext_t scheduler, threads[1024];
static char stacks[1024][1 << 15];
static void (*kernel)(void**);
static void** arguments;
static unsigned finished;

static void __syncthreads() { swapcontext(&threads[threadIdx.x], &scheduler); }
static float __uint_as_float(unsigned bits) { float x; memcpy(&x, &bits, 4); return x; }
static double __longlong_as_double(long long bits) { double x; memcpy(&x, &bits, 8); return x; }
static float from_half(unsigned short bits) { _Float16 x; memcpy(&x, &bits, 2); return x; }
static unsigned short to_half(float x) { _Float16 y = x; unsigned short bits; memcpy(&bits, &y, 2); return bits; }
template <class T> T atomicAdd(T* cell, T x) { T old = *cell; *cell += x; return old; }

static void run_thread() { kernel(arguments); finished++; }

// Returns 1 if only some of a block's threads reach a barrier.
extern "C" int launch(void (*entry)(void**), void** given, unsigned grid, unsigned block, int barriers, int downward) {
  kernel = entry, arguments = given;
  for (blockIdx.x = grid; blockIdx.x--;) {  // backward, because no order is promised
    if (!barriers) {
      for (threadIdx.x = block; threadIdx.x--;) entry(given);
      continue;
    }
    for (unsigned t = 0; t < block; t++) {
      getcontext(&threads[t]);
      threads[t].uc_stack.ss_sp = stacks[t], threads[t].uc_stack.ss_size = sizeof stacks[t];
      threads[t].uc_link = &scheduler;
      makecontext(&threads[t], run_thread, 0);
    }
    for (finished = 0; !finished;)
      for (unsigned t = 0; t < block; t++) {
        threadIdx.x = downward ? block - 1 - t : t;
        swapcontext(&scheduler, &threads[threadIdx.x]);
      }
    if (finished != block) return 1;
  }
  return 0;
}

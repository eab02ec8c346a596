// The parts of C++ that leave something other than arithmetic in the PTX.
#include <assert.h>
#include <stdio.h>

#define KERNEL extern "C" __global__ void

KERNEL collatz(int* x) {
  int n = x[threadIdx.x], steps = 0;
  for (; n != 1; ++steps) {
    if (steps == 30) return;
    if (n % 2 == 0) {
      n /= 2;
      continue;
    }
    n = 3 * n + 1;
  }
  x[threadIdx.x] = -steps;
}

KERNEL cases(int* x) {
  int& n = x[threadIdx.x];
  switch (n % 8) {
    case 0: n += 100;  // Falls through.
    case 1: n *= 3; break;
    case 2: return;
    case 3: n = n * n; break;
    case 4: n = 1000 / n; break;
    case 6: n = -n; break;
    default: n = 0;
  }
}

__device__ __noinline__ int fibonacci(int n) {
  return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}

KERNEL recursion(int* x) { x[threadIdx.x] = fibonacci(x[threadIdx.x]); }

struct Shape {
  int side;
  __device__ virtual int area() const = 0;
};
struct Square : Shape {
  __device__ int area() const override { return side * side; }
};
struct Triangle : Shape {
  __device__ int area() const override { return side * side / 2; }
};

KERNEL virtuals(int* x) {
  Square square;
  Triangle triangle;
  square.side = triangle.side = x[threadIdx.x];
  const Shape* shapes[] = {&square, &triangle};
  x[threadIdx.x] = shapes[x[threadIdx.x] % 2]->area();
}

__device__ int negate(int n) { return -n; }
__device__ int twice(int n) { return 2 * n; }
__device__ int (*operations[3])(int) = {negate, twice, nullptr};

KERNEL pointers(int* x, int choices) {
  x[threadIdx.x] = operations[threadIdx.x % choices](x[threadIdx.x]);
}

struct Record {
  char digits[5];
  double scale;
  short offset;
};

__device__ __noinline__ Record with_digit(Record record, int place, char digit) {
  record.digits[place] = digit;
  return record;
}

KERNEL structs(int* x, Record given) {
  const int n = x[threadIdx.x];
  const Record changed = with_digit(given, n % 5, 9);
  x[threadIdx.x] = changed.digits[n % 3] * changed.scale + given.digits[n % 5] + changed.offset;
}

// One pointer, into three kinds of memory.
__device__ __noinline__ void add_to(int* where, int n) { *where += n; }

KERNEL spaces(int* x) {
  __shared__ int near[32];
  const int i = threadIdx.x;
  int own = 1000;
  near[i] = 100;
  add_to(i % 3 == 0 ? &own : i % 3 == 1 ? near + i : x + i, i);
  x[i] += own * near[i];
}

__constant__ float table[2][2] = {{0.5f, 1.5f}, {2.5f}};
__device__ const char* words[] = {"no", "yes"};

KERNEL tables(int* x) {
  const int n = x[threadIdx.x];
  x[threadIdx.x] = 2 * table[n / 2 % 2][n % 2] + words[n % 2][1];
}

KERNEL vectors(const uchar4* bytes, const float3* points, const double2* pairs, double2* out) {
  const int i = threadIdx.x;
  const uchar4 b = __ldg(bytes + i);
  const float3 p = points[i];
  const double2 d = __ldg(pairs + i);
  out[i] = make_double2(b.x * p.z + d.y, b.w * p.x + d.x);
}

KERNEL wide(unsigned long long* x) {
  const unsigned __int128 n = x[threadIdx.x];
  x[threadIdx.x] = (n * n + (n << 70)) / (n + 3) >> 20;
}

KERNEL reports(int* x) {
  const int n = x[threadIdx.x];
  printf("%s %3d|%-4x|%.2f|%lld%%\n", words[n % 2], -n, 10 * n, n / 4.0f, -1ll << 40);
  assert(n < 3);
}

template <class Real>
__device__ void functions(Real* x) {
  const Real a = x[threadIdx.x];
  const Real values[] = {
      sin(a * 65536), tan(a), pow(a, a), erf(a), lgamma(a + 3), exp(-a), log(a),
      fmod(8 * a, Real(3)), cbrt(a), atan2(a, 1 - a), rsqrt(a)};
  for (int i = 0; i < 11; ++i) x[32 * i + threadIdx.x] = values[i];
}

KERNEL functions_float32(float* x) { functions(x); }
KERNEL functions_float64(double* x) { functions(x); }

// Scenes that use CUDA rightly, and check what it gives them.
#include <cooperative_groups.h>
#include <cudaTypedefs.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "scenes.cuh"

namespace cg = cooperative_groups;

SCENE(memory_of_each_kind) {
  int *pinned, *mapped, *pooled, own[40] = {};
  OK(cudaHostAlloc(&pinned, 128, cudaHostAllocMapped));
  OK(cudaHostRegister(own + 4, 128, 0));
  OK(cudaHostGetDevicePointer(&mapped, own + 4, 0));
  OK(cudaMallocAsync(&pooled, 128, 0));
  int* all[] = {on_device(32), managed(32), pinned, mapped, pooled};
  cudaMemoryType types[] = {cudaMemoryTypeDevice, cudaMemoryTypeManaged, cudaMemoryTypeHost,
                            cudaMemoryTypeHost, cudaMemoryTypeDevice};
  for (int i = 0; i < 5; ++i) {
    int last;
    cudaPointerAttributes attributes;
    OK(cudaMemset(all[i], 1, 128));
    add_index<<<1, 32>>>(all[i]);
    OK(cudaMemcpy(&last, all[i] + 31, 4, cudaMemcpyDefault));
    EXPECT(last == 0x01010101 + 31);
    OK(cudaPointerGetAttributes(&attributes, all[i] + 1));
    EXPECT(attributes.type == types[i]);
  }
  EXPECT(all[1][2] == 0x01010103 && pinned[2] == 0x01010103 && own[6] == 0x01010103 && !own[36]);
  OK(cudaFree(all[0]) || cudaFree(all[1]) || cudaFreeHost(pinned) || cudaHostUnregister(own + 4));
  OK(cudaFreeAsync(pooled, 0) || cudaFree(nullptr));
  EXPECT(cudaMalloc(&pooled, 1ull << 50) == cudaErrorMemoryAllocation);
  EXPECT(cudaGetLastError() == cudaErrorMemoryAllocation && cudaGetLastError() == cudaSuccess);
}

SCENE(pitched_copies) {
  int host[2][3][4], back[2][3][5] = {};
  for (int i = 0; i < 24; ++i) host[i / 12][i / 4 % 3][i % 4] = i;
  cudaPitchedPtr volume;
  cudaExtent extent = {16, 3, 2};
  OK(cudaMalloc3D(&volume, extent) || cudaMemset3D(volume, 255, extent));
  cudaMemcpy3DParms copy = {};
  copy.srcPtr = {host, 16, 16, 3}, copy.dstPtr = volume, copy.kind = cudaMemcpyHostToDevice;
  copy.srcPos = {4, 0, 0}, copy.extent = {12, 3, 2};
  OK(cudaMemcpy3D(&copy));
  add_index<<<1, 4>>>((int*)((char*)volume.ptr + 5 * volume.pitch));
  OK(cudaMemcpy2D(back, 20, volume.ptr, volume.pitch, 16, 6, cudaMemcpyDeviceToHost));
  EXPECT(back[1][0][0] == 13 && back[0][1][3] == -1 && back[1][2][2] == 25 && !back[0][0][4]);
}

__constant__ int factors[2] = {2, 3};
__device__ int total = 5;
__managed__ int seen = 7;
__device__ int large[1 << 25];
__global__ void use_variables() { total += factors[0] * factors[1] + large[seen], seen += total; }

SCENE(symbols) {
  int ten = 10, result, *address;
  size_t size;
  OK(cudaMemcpyToSymbol(factors, &ten, 4, 4));
  seen += 1;
  use_variables<<<1, 1>>>();
  OK(cudaGetSymbolAddress((void**)&address, total) || cudaGetSymbolSize(&size, factors));
  add_index<<<1, 1>>>(address);
  OK(cudaMemcpyFromSymbol(&result, total, 4));
  EXPECT(result == 25 && seen == 33 && size == 8);
}

using Operation = int (*)(int);
__device__ int doubled(int x) { return 2 * x; }
__device__ int squared(int x) { return x * x; }
__device__ Operation first_operation = doubled;
__global__ void choose(Operation* out) { *out = squared; }
__global__ void apply(Operation f, int* x) { *x = f(*x); }

SCENE(function_pointers) {
  Operation* chosen = managed<Operation>(2);
  int* x = managed(1);
  OK(cudaMemcpyFromSymbol(chosen, first_operation, sizeof *chosen));
  choose<<<1, 1>>>(chosen + 1);
  *x = 3;
  for (int i = 0; i < 2; ++i) apply<<<1, 1>>>(chosen[i], x);
  EXPECT(*x == 36);
}

SCENE(streams_and_events) {
  cudaStream_t stream;
  cudaEvent_t start, stop;
  int* x = managed(32);
  float ms;
  OK(cudaStreamCreate(&stream) || cudaEventCreate(&start) || cudaEventCreate(&stop));
  EXPECT(cudaEventElapsedTime(&ms, start, stop) == cudaErrorInvalidResourceHandle);
  OK(cudaEventRecord(start, stream));
  add_index<<<1, 32, 0, stream>>>(x);
  OK(cudaLaunchHostFunc(stream, [](void* x) { ((int*)x)[3] *= 10; }, x));
  OK(cudaEventRecord(stop, stream) || cudaEventSynchronize(stop));
  OK(cudaEventElapsedTime(&ms, start, stop) || cudaStreamDestroy(stream));
  EXPECT(x[3] == 30 && ms > 0);
}

SCENE(captured_graph) {
  cudaStream_t first, second;
  cudaEvent_t fork, join;
  cudaGraph_t graph;
  cudaGraphExec_t instance;
  int* x = managed(32);
  OK(cudaStreamCreate(&first) || cudaStreamCreate(&second));
  OK(cudaEventCreate(&fork) || cudaEventCreate(&join));
  OK(cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal));
  add_index<<<1, 32, 0, first>>>(x);
  OK(cudaEventRecord(fork, first) || cudaStreamWaitEvent(second, fork));
  add_index<<<1, 4, 0, second>>>(x);
  OK(cudaEventRecord(join, second) || cudaStreamWaitEvent(first, join));
  OK(cudaStreamEndCapture(first, &graph) || cudaGraphInstantiate(&instance, graph));
  EXPECT(x[3] == 0);
  for (int i = 0; i < 3; ++i) OK(cudaGraphLaunch(instance, second));
  EXPECT(x[3] == 18 && x[4] == 12);
}

SCENE(built_graph) {
  cudaGraph_t graph;
  cudaGraphNode_t kernel, fill;
  cudaGraphExec_t instance;
  int *x = managed(32), *y = managed(32), *target = x;
  void* args[] = {&target};
  cudaKernelNodeParams launch = {(void*)add_index, 1, 32, 0, args};
  cudaMemsetParams hundreds = {x, 0, 100, 4, 32, 1};
  OK(cudaGraphCreate(&graph, 0) || cudaGraphAddKernelNode(&kernel, graph, nullptr, 0, &launch));
  OK(cudaGraphAddMemsetNode(&fill, graph, nullptr, 0, &hundreds));
  OK(cudaGraphAddDependencies(graph, &fill, &kernel, nullptr, 1));
  target = y;
  OK(cudaGraphInstantiate(&instance, graph) || cudaGraphLaunch(instance, 0));
  EXPECT(x[5] == 105 && y[5] == 0);
  OK(cudaGraphExecKernelNodeSetParams(instance, kernel, &launch) || cudaGraphLaunch(instance, 0));
  EXPECT(x[5] == 100 && y[5] == 5);
}

__global__ void __launch_bounds__(256) reverse(int* x) {
  __shared__ int fixed[256];
  extern __shared__ int dynamic[];
  fixed[threadIdx.x] = threadIdx.x, dynamic[20000 + threadIdx.x] = 1;
  __syncthreads();
  x[threadIdx.x] = fixed[31 - threadIdx.x] + dynamic[20000];
}

SCENE(attributes_and_occupancy) {
  cudaDeviceProp device;
  cudaFuncAttributes kernel;
  int blocks, value, *x = managed(32);
  memset(&device, 1, sizeof device);
  OK(cudaGetDeviceProperties(&device, 0) || cudaFuncGetAttributes(&kernel, reverse));
  OK(cudaDeviceGetAttribute(&value, cudaDevAttrMultiProcessorCount, 0));
  EXPECT(device.major == 9 && device.minor == 0 && device.multiProcessorCount == value);
  EXPECT(device.warpSize == 32 && device.maxGridSize[2] == 65535 && device.managedMemory == 1);
  EXPECT(device.sharedMemPerBlockOptin == 227 * 1024 && device.maxThreadsPerMultiProcessor == 2048);
  EXPECT(device.clusterLaunch == 1 && device.reservedSharedMemPerBlock == 1024);
  EXPECT(device.reserved[55] == 0 && sizeof device == 1008);
  EXPECT(kernel.sharedSizeBytes == 1024 && kernel.maxThreadsPerBlock == 256);
  EXPECT(kernel.ptxVersion == 90 && kernel.maxDynamicSharedSizeBytes == 47 * 1024);
  OK(cudaFuncSetAttribute(reverse, cudaFuncAttributeMaxDynamicSharedMemorySize, 100000));
  OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, reverse, 32, 100000));
  EXPECT(blocks == 2 && cudaSetDevice(1) == cudaErrorInvalidDevice);
  reverse<<<1, 32, 100000>>>(x);
  EXPECT(x[0] == 32 && !strcmp(cudaGetErrorName(cudaGetLastError()), "cudaErrorInvalidDevice"));
}

__global__ void cluster_ranks(int* x) { x[blockIdx.x] = cg::this_cluster().block_rank(); }

SCENE(cluster_launch) {
  int* x = managed(4);
  cudaLaunchAttribute attributes[2] = {{cudaLaunchAttributePriority},
                                       {cudaLaunchAttributeClusterDimension}};
  attributes[1].val.clusterDim = {2, 1, 1};
  cudaLaunchConfig_t config = {4, 1, 0, 0, attributes, 2};
  OK(cudaLaunchKernelEx(&config, cluster_ranks, x));
  EXPECT(x[2] == 0 && x[3] == 1);
}

__global__ void swap_blocks(int* x) {
  x[blockIdx.x] = blockIdx.x + 1;
  cg::this_grid().sync();
  x[2 + blockIdx.x] = x[1 - blockIdx.x];
}

SCENE(cooperative_launch) {
  int* x = managed(4);
  void* args[] = {&x};
  OK(cudaLaunchCooperativeKernel(swap_blocks, 2, 1, args) || cudaDeviceSynchronize());
  EXPECT(x[2] == 2 && x[3] == 1);
}

__global__ void store_box(const __grid_constant__ CUtensorMap map) {
  __shared__ alignas(128) int box[2 * 4];
  for (int i = 0; i < 8; ++i) box[i] = i + 1;
  asm volatile(
      "fence.proxy.async;"
      "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {4, 1}], [%1];"
      "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::"l"(&map),
      "r"((unsigned)__cvta_generic_to_shared(box)) : "memory");
}

SCENE(tensor_map) {
  PFN_cuTensorMapEncodeTiled_v12000 encode;
  OK(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void**)&encode, 12000, 0));
  CUtensorMap map;
  int* x = managed(3 * 8);
  cuuint64_t extents[] = {8, 3}, strides[] = {32};
  cuuint32_t box[] = {4, 2}, steps[] = {1, 1};
  OK(encode(&map, CU_TENSOR_MAP_DATA_TYPE_INT32, 2, x, extents, strides, box, steps, {}, {}, {}, {}));
  store_box<<<1, 1>>>(map);
  EXPECT(x[8 + 3] == 0 && x[8 + 4] == 1 && x[16 + 7] == 8);
}

__global__ void greet() { printf("from thread %d\n", threadIdx.x); }

SCENE(device_printf) {
  puts("before");
  greet<<<1, 2>>>();
  OK(cudaDeviceSynchronize());
}

SCENE(threads_and_forks) {
  pthread_t threads[4];
  auto work = [](void*) -> void* {
    int* x = managed(32);
    for (int i = 0; i < 3; ++i) add_index<<<1, 32>>>(x);
    OK(cudaGetLastError());  // Each thread has its own.
    EXPECT(x[2] == 6);
    return cudaSetDevice(5), nullptr;
  };
  int status;
  if (!fork()) work(nullptr), _exit(0);
  EXPECT(wait(&status) > 0 && status == 0);
  for (auto& thread : threads) pthread_create(&thread, nullptr, work, nullptr);
  for (auto& thread : threads) pthread_join(thread, nullptr);
  OK(cudaGetLastError());
}

SCENE(driver_api) {
  const char* ptx = R"(.version 8.0
.target sm_80
.address_size 64
.visible .entry put(.param .u32 value, .param .u64 out) {
  .reg .b32 r; .reg .b64 p;
  ld.param.u32 r, [value]; ld.param.u64 p, [out]; st.global.u32 [p], r;
})";
  CUmodule module;
  CUfunction put;
  struct { int value; CUdeviceptr out; } packed = {42};
  size_t size = sizeof packed;
  void* extra[] = {CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_BUFFER_POINTER, &packed, 0};
  int result[2];
  OK(cuInit(0) || cuModuleLoadData(&module, ptx) || cuMemAlloc(&packed.out, 8));
  EXPECT(cuModuleGetFunction(&put, module, "get") == CUDA_ERROR_NOT_FOUND);
  OK(cuModuleGetFunction(&put, module, "put") || cuMemsetD32(packed.out, 1000, 2));
  OK(cuLaunchKernel(put, 1, 1, 1, 1, 1, 1, 0, 0, nullptr, extra));
  OK(cuMemcpyDtoH(result, packed.out, 8));
  EXPECT(result[0] == 42 && result[1] == 1000);
}

// Their headers are in no toolkit that the tests need, so the functions are declared here.
extern "C" {
int cublasCreate_v2(void**);
int cublasSgemm_v2(void*, int, int, int, int, int, const float*, const float*, int, const float*,
                   int, const float*, float*, int);
int cublasDgemmBatched(void*, int, int, int, int, int, const double*, double**, int, double**, int,
                       const double*, double**, int, int);
int cublasGemmStridedBatchedEx(void*, int, int, int, int, int, const void*, const void*, int, int,
                               long long, const void*, int, int, long long, const void*, void*, int,
                               int, long long, int, int, int);
int cublasSgemv_v2(void*, int, int, int, const float*, const float*, int, const float*, int,
                   const float*, float*, int);
int cublasSaxpy_v2(void*, int, const float*, const float*, int, float*, int);
int cublasSscal_v2(void*, int, const float*, float*, int);
int cublasSdot_v2(void*, int, const float*, int, const float*, int, float*);
int cublasSnrm2_v2(void*, int, const float*, int, float*);
int cublasLtMatrixLayoutCreate(void**, int, size_t, size_t, long);
int cublasLtMatmulDescCreate(void**, int, int);
int cublasLtMatmulDescSetAttribute(void*, int, const void*, size_t);
int cublasLtMatmul(void*, void*, const void*, const void*, void*, const void*, void*, const void*,
                   const void*, void*, void*, void*, const void*, void*, size_t, void*);
int curandCreateGenerator(void**, int);
int curandCreateGeneratorHost(void**, int);
int curandSetPseudoRandomGeneratorSeed(void*, unsigned long long);
int curandGenerateUniform(void*, float*, size_t);
int curandGenerateNormal(void*, float*, size_t, float, float);
}

SCENE(cublas) {
  add_index<<<1, 1>>>(managed(1));
  constexpr int m = 2, n = 3, k = 4, ld = 5;
  float *a = managed<float>(40), *b = managed<float>(40), *c = managed<float>(40);
  float alpha = 2, beta = 3, zero = 0;
  for (int i = 0; i < 40; ++i) a[i] = i % 7 - 3, b[i] = i % 11 - 4;
  auto dot = [&](int op_a, int op_b, int i, int j) {
    float sum = 0;
    for (int x = 0; x < k; ++x)
      sum += a[op_a ? x + i * ld : i + x * ld] * b[op_b ? j + x * ld : x + j * ld];
    return sum;
  };
  void* handle;
  OK(cublasCreate_v2(&handle));
  for (int ops = 0; ops < 4; ++ops) {
    for (int i = 0; i < 40; ++i) c[i] = i;
    OK(cublasSgemm_v2(handle, ops / 2, ops % 2, m, n, k, &alpha, a, ld, b, ld, &beta, c, ld));
    for (int i = 0; i < ld * n; ++i)
      EXPECT(c[i] == (i % ld < m ? 2 * dot(ops / 2, ops % 2, i % ld, i / ld) + 3 * i : i));
  }
  c[2] = NAN;
  OK(cublasSgemv_v2(handle, 1, k, m, &alpha, a, ld, b, 1, &zero, c, 2));
  EXPECT(c[2] == 2 * dot(1, 0, 1, 0));

  float result;
  c[0] = 3, c[1] = 4, c[2] = 1, c[3] = 0, c[4] = 2;
  EXPECT(!cublasSnrm2_v2(handle, 2, c, 1, &result) && result == 5);
  OK(cublasSaxpy_v2(handle, 2, &alpha, c, 1, c + 2, 2) || cublasSscal_v2(handle, 1, &beta, c, 1));
  EXPECT(!cublasSdot_v2(handle, 2, c, 1, c + 2, 2, &result) && result == 9 * 7 + 4 * 10);

  short* bf16 = managed<short>(4);  // 1, 2, 3 and 4, as two batches of a row times a column.
  bf16[0] = 0x3f80, bf16[1] = 0x4000, bf16[2] = 0x4040, bf16[3] = 0x4080;
  OK(cublasGemmStridedBatchedEx(handle, 0, 0, 1, 1, 2, &alpha, bf16, CUDA_R_16BF, 1, 2, bf16,
                                CUDA_R_16BF, 2, 2, &zero, c, CUDA_R_32F, 1, 1, 2, 68, -1));
  EXPECT(c[0] == 10 && c[1] == 50);

  double *d = managed<double>(4), **list = managed<double*>(4), one = 1;
  for (int i = 0; i < 4; ++i) d[i] = i + 2, list[i] = d + 3 - i;
  OK(cublasDgemmBatched(handle, 0, 0, 1, 1, 1, &one, list, 1, list, 1, &one, list + 2, 1, 2));
  EXPECT(d[1] == 3 + 25 && d[0] == 2 + 16);

  void *matmul, *shape_a, *shape_b, *shape_c;
  int transposed = 1, bias_and_relu = 6;
  float* bias = b + 30;
  OK(cublasLtMatmulDescCreate(&matmul, 68, CUDA_R_32F));
  OK(cublasLtMatmulDescSetAttribute(matmul, 3, &transposed, 4));
  OK(cublasLtMatmulDescSetAttribute(matmul, 7, &bias_and_relu, 4));
  OK(cublasLtMatmulDescSetAttribute(matmul, 8, &bias, 8));
  OK(cublasLtMatrixLayoutCreate(&shape_a, CUDA_R_32F, k, m, ld));
  OK(cublasLtMatrixLayoutCreate(&shape_b, CUDA_R_32F, k, n, ld));
  OK(cublasLtMatrixLayoutCreate(&shape_c, CUDA_R_32F, m, n, m));
  OK(cublasLtMatmul(handle, matmul, &alpha, a, shape_a, b, shape_b, &zero, c, shape_c, c, shape_c,
                    nullptr, nullptr, 0, nullptr));
  for (int i = 0; i < m * n; ++i) EXPECT(c[i] == fmaxf(2 * dot(1, 0, i % m, i / m) + bias[i % m], 0));
}

__global__ void slow_copy(float* out, const float* in) {
  float sum = 0;
  for (int i = 0; i < 200; ++i) sum += *(volatile const float*)in;
  *out = sum / 200;
}

// An identical launch is replayed only while nothing has written its input.
SCENE(repeats) {
  float *in = on_device<float>(1), *out = managed<float>(1), two = 2, zero = 0, *three = managed<float>(1);
  void *blas, *generator;
  auto launched = [&] {
    for (int i = 0; i < 3; ++i) slow_copy<<<1, 1>>>(out, in);
    return *out;
  };
  *three = 3;
  OK(cublasCreate_v2(&blas) || curandCreateGenerator(&generator, 100));
  EXPECT(!cudaMemcpy(in, &two, 4, cudaMemcpyHostToDevice) && launched() == 2);
  EXPECT(!cudaMemset(in, 0, 4) && launched() == 0);
  EXPECT(!cudaMemcpy2D(in, 4, three, 4, 4, 1, cudaMemcpyDeviceToDevice) && launched() == 3);
  EXPECT(!cublasSgemm_v2(blas, 0, 0, 1, 1, 1, &two, three, 1, three, 1, &zero, in, 1) && launched() == 18);
  *three = 4;  // Nor is cuBLAS's last product used again.
  EXPECT(!cublasSgemm_v2(blas, 0, 0, 1, 1, 1, &two, three, 1, three, 1, &zero, in, 1) && launched() == 32);
  EXPECT(!curandGenerateUniform(generator, in, 1) && launched() <= 1);
}

SCENE(curand) {
  add_index<<<1, 1>>>(managed(1));
  constexpr int n = 4000;
  void *device, *host;
  float *x = managed<float>(n), y[n], sum = 0, squares = 0;
  OK(curandCreateGenerator(&device, 100) || curandCreateGeneratorHost(&host, 100));
  OK(curandSetPseudoRandomGeneratorSeed(device, 7) || curandSetPseudoRandomGeneratorSeed(host, 7));
  OK(curandGenerateUniform(device, x, n / 2) || curandGenerateUniform(device, x + n / 2, n / 2));
  OK(curandGenerateUniform(host, y, n));
  for (int i = 0; i < n; ++i) EXPECT(x[i] == y[i] && x[i] > 0 && x[i] <= 1), sum += x[i];
  EXPECT(fabsf(sum / n - 0.5f) < 0.03f);
  OK(curandGenerateNormal(device, x, n, 10, 2));
  for (int i = 0; i < n; ++i) squares += (x[i] - 10) * (x[i] - 10);
  EXPECT(fabsf(squares / n - 4) < 0.4f);
}

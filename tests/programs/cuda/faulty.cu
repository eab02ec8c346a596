// Scenes that each do one thing wrong, at the line that has the scene's name in a comment.
#include <assert.h>
#include <unistd.h>

#include "scenes.cuh"

int host[64];

int* launched() {
  int* x = on_device(32);
  add_index<<<1, 32>>>(x);
  return x;
}

SCENE(long_copy) {
  int* x = launched();
  EXPECT(cudaMemcpy(host, x + 1, 128, cudaMemcpyDeviceToHost) == cudaErrorInvalidValue);  // long_copy
  OK(cudaDeviceSynchronize());
}

SCENE(long_fill) { cudaMemset2D(launched(), 64, 0, 4, 3); }  // long_fill

SCENE(wrong_direction) { cudaMemcpy(host, launched(), 4, cudaMemcpyHostToDevice); }  // wrong_direction

SCENE(unmapped_source) { cudaMemcpy(launched(), (void*)64, 4, cudaMemcpyDefault); }  // unmapped_source

SCENE(read_only_target) { cudaMemcpy((void*)"text", launched(), 4, cudaMemcpyDefault); }  // read_only_target

__constant__ int table[4];
SCENE(long_symbol_copy) { launched(), cudaMemcpyToSymbol(table, host, 16, 4); }  // long_symbol_copy

SCENE(no_symbol) { launched(), cudaMemcpyToSymbol(host, host, 4); }  // no_symbol

SCENE(double_free) {
  int* x = launched();
  cudaFree(x);
  cudaFree(x);  // double_free
}

SCENE(inner_free) { cudaFree(launched() + 1); }  // inner_free

SCENE(wrong_free) { cudaFreeHost(launched()); }  // wrong_free

SCENE(copy_after_free) {
  int* x = launched();
  cudaFree(x);
  cudaMemcpy(host, x, 4, cudaMemcpyDeviceToHost);  // copy_after_free
}

SCENE(host_reads_device) { printf("%d\n", launched()[3]); }  // host_reads_device

SCENE(destroyed_stream) {
  cudaStream_t stream;
  cudaStreamCreate(&stream), cudaStreamDestroy(stream);
  cudaMemsetAsync(launched(), 0, 4, stream);  // destroyed_stream
}

SCENE(no_opt_in) {
  add_index<<<1, 32, 50000>>>(launched());  // no_opt_in
  EXPECT(cudaGetLastError() == cudaErrorInvalidValue);
}

SCENE(large_cooperative_grid) {
  int* x = launched();
  void* args[] = {&x};
  cudaLaunchCooperativeKernel(add_index, 1000, 1024, args);  // large_cooperative_grid
}

SCENE(bad_tensor_map) {
  CUtensorMap map;
  cuuint64_t extents[] = {3, 2}, strides[] = {12};
  cuuint32_t box[] = {4, 1}, steps[] = {1, 1};
  auto type = CU_TENSOR_MAP_DATA_TYPE_INT32;
  cuTensorMapEncodeTiled(&map, type, 2, launched(), extents, strides, box, steps, {}, {}, {}, {});  // bad_tensor_map
}

extern "C" int cublasCreate_v2(void**);
extern "C" int cublasSgemm_v2(void*, int, int, int, int, int, float*, void*, int, void*, int, float*, void*, int);
SCENE(large_gemm) {
  void *handle, *x = launched();
  float one = 1;
  cublasCreate_v2(&handle);
  EXPECT(cublasSgemm_v2(handle, 0, 0, 4, 4, 9, &one, x, 4, x, 9, &one, x, 4) == 7);  // large_gemm
}

SCENE(gemm_past_budget) {
  constexpr int n = 7000;
  void* handle;
  float one = 1, *x = on_device<float>(n * n), *y = on_device<float>(n * n), first;
  launched(), cublasCreate_v2(&handle);
  OK(cublasSgemm_v2(handle, 0, 0, n, n, n, &one, x, n, x, n, &one, y, n));  // gemm_past_budget
  OK(cudaMemcpy(&first, y, 4, cudaMemcpyDeviceToHost));
  EXPECT(first > 1000);  // So a kernel that wrote nothing cannot seem to agree with it.
}

SCENE(launch_after_free) {
  int* x = launched();
  cudaFree(x);
  add_index<<<1, 32>>>(x);
}

SCENE(launch_on_host_memory) { add_index<<<1, 32>>>(host); }

SCENE(sticky_error) {
  int* x = launched();
  add_index<<<1, 33>>>(x);
  EXPECT(cudaDeviceSynchronize() == cudaErrorIllegalAddress);
  EXPECT(cudaGetLastError() == cudaErrorIllegalAddress && cudaFree(x) == cudaErrorIllegalAddress);
  OK(cudaDeviceReset());
  launched();
  OK(cudaDeviceSynchronize());
}

__global__ void insist(int n) { assert(threadIdx.x < n); }
SCENE(failed_assert) {
  insist<<<1, 32>>>(5);
  EXPECT(cudaDeviceSynchronize() == cudaErrorAssert);
}

SCENE(texture) {
  cudaArray_t array;
  cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
  launched();
  EXPECT(format.x == 32 && cudaMallocArray(&array, &format, 4) == cudaErrorNotSupported);  // texture
}

SCENE(crash) { launched(), abort(); }

SCENE(hang) {
  launched();
  if (fork()) printf("%d\n", getpid()), fflush(stdout);
  pause();
}

SCENE(hang_in_stream) { launched(), cudaLaunchHostFunc(0, [](void*) { pause(); }, nullptr); }

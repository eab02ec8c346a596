// A test program is a list of scenes, and its argument names the one to play.
#pragma once
#include <cuda.h>
#include <cuda_runtime.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(holds) ((holds) ? 0 : (printf("line %d: %s is false\n", __LINE__, #holds), exit(9), 0))
#define OK(call) EXPECT((call) == 0)

struct Scene {
  static inline Scene* last;
  const char* name;
  void (*play)();
  Scene* earlier;
  Scene(const char* name, void (*play)()) : name(name), play(play), earlier(last) { last = this; }
};
#define SCENE(name) void name(); Scene name##_scene(#name, name); void name()

int main(int, char** argv) {
  for (Scene* scene = Scene::last; scene; scene = scene->earlier)
    if (!strcmp(scene->name, argv[1])) return scene->play(), puts("played"), 0;
  return 8;
}

// Adds each element's index to it.
__global__ void add_index(int* x) { x[threadIdx.x] += threadIdx.x; }

template <typename T = int> T* managed(size_t count) {
  T* x;
  OK(cudaMallocManaged(&x, count * sizeof(T)));
  return x;
}

template <typename T = int> T* on_device(size_t count) {
  T* x;
  OK(cudaMalloc(&x, count * sizeof(T)));
  return x;
}

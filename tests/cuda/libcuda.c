// A libcuda.so.1 that has no functions of its own. cuda-python looks each one up through
// cuGetProcAddress_v2, and this hands the question to standin_library.py.
//
// The first look-up imports that module, so the stand-in also works in worker processes.
#include <stdlib.h>

// From the interpreter that loaded this library. Declaring them spares needing its headers.
extern int PyGILState_Ensure(void);
extern void PyGILState_Release(int);
extern void *PyImport_ImportModule(const char *);
extern void PyErr_Print(void);

void *(*standin_resolve)(const char *name, int version);

int cuGetProcAddress_v2(const char *name, void **entry, int version, unsigned long long flags,
                        int *status) {
  (void)flags;
  if (!standin_resolve) {
    int state = PyGILState_Ensure();
    if (!PyImport_ImportModule("tests.cuda.standin_library")) {
      PyErr_Print();
      abort();
    }
    PyGILState_Release(state);
  }
  *entry = standin_resolve(name, version);
  if (status) *status = *entry == NULL;
  return 0;
}

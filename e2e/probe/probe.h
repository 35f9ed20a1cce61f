// probe CHECK runs one check of the interposer on the simulated driver. It prints nothing unless that fails.
// internal/interposer's tests set the caps: 4 GiB on device 0 and 2 GiB on device 1, unless a check says otherwise.
#pragma once

#include "abi.h"

#include <stdbool.h>

#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)

#define HOOK(name, suffix, version, flavour, parameters, ...) CUresult name##suffix##flavour parameters;
#define USE(name, suffix, version, parameters) CUresult name##suffix parameters;
#include "hooks.def"

// These are not wrapped. That the probe links at all shows that the interposer exports their names.
CUresult cuInit(unsigned);
CUresult cuCtxSetCurrent(CUcontext);
CUresult cuModuleLoadData(void **, const void *);
CUresult cuMemAddressReserve(CUdeviceptr *, size_t, size_t, CUdeviceptr, unsigned long long);
CUresult cuMemPoolSetAttribute(CUmemoryPool, int, void *);
CUresult cuStreamCreate(CUstream *, unsigned);
CUresult cuStreamDestroy_v2(CUstream);
CUresult cuStreamBeginCapture_v2(CUstream, int);
CUresult cuStreamEndCapture(CUstream, CUgraph *);
CUresult cuGraphCreate(CUgraph *, unsigned);
CUresult cuGraphDestroy(CUgraph);
CUresult cuGraphExecDestroy(CUgraphExec);
CUresult cuGraphInstantiateWithFlags(CUgraphExec *, CUgraph, unsigned long long);

void expect(long long got, long long want, const char *what, const char *file, int line);
#define EQUAL(got, want) expect((long long)(got), (long long)(want), #got, __FILE__, __LINE__)
#define WORKS(call) EQUAL(call, CUDA_SUCCESS)
#define REFUSED(call) EQUAL(call, CUDA_ERROR_OUT_OF_MEMORY)

// CHECK defines a check, and adds it to those that main knows.
void enlist(const char *name, void (*check)(void));
#define CHECK(name)                                                                                                    \
    static void name(void);                                                                                            \
    __attribute__((constructor)) static void enlist_##name(void) { enlist(#name, name); }                              \
    static void name(void)

// enter makes a device's primary context current.
CUcontext enter(CUdevice);
// free_memory is what the current context is told.
size_t free_memory(void);
// own returns the driver's own function.
void *own(const char *name);
CUresult launch(CUstream, uint64_t nanoseconds);

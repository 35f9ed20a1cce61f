// The steps that hooks.def puts before and after the driver's functions. Most cannot fail, and return success.
#pragma once

#include "abi.h"
#include "books.h"

// The driver's own functions. One that it lacks is NULL.
extern struct driver {
#define HOOK(name, suffix, version, flavour, parameters, ...) CUresult(*name##suffix##flavour) parameters;
#define USE(name, suffix, version, parameters) CUresult(*name##suffix) parameters;
#include "hooks.def"
} real;

// What one wrapped call carries from before to after.
struct call {
    struct record *reserved; // charged, but not yet allocated
    struct record *found;    // about to be freed
    CUmemoryPool pool;
};

// devices.c
enum { MAX_DEVICES = 64 };
int gpu_of(CUdevice);
int gpu_at(CUmemLocation);
CUdevice current_device(void); // -1 without a context
int current_gpu(void);
bool capturing(CUstream);
// relax lets this thread make calls that would ruin another's stream capture. Give its result to unrelax.
CUstreamCaptureMode relax(void);
void unrelax(CUstreamCaptureMode);
CUresult shrink(int gpu, size_t *free, size_t *total);

// sizes.c
struct charge resident(int gpu, uint64_t bytes);
struct charge loose(int gpu, uint64_t bytes);
uint64_t pitched_bytes(size_t width, size_t height);
uint64_t array_bytes(const CUDA_ARRAY3D_DESCRIPTOR *, unsigned levels);
uint64_t flat_array_bytes(const CUDA_ARRAY_DESCRIPTOR *);

// records.c
enum kind { POINTER, ARRAY, HANDLE, MAPPING, CONTEXT, PRIMARY };
CUresult refuse(int gpu);
CUresult reserve(struct call *, struct charge);
void cancel(struct call *);
CUresult keep(struct call *, enum kind, uint64_t key);
CUresult find(struct call *, enum kind, uint64_t key);
CUresult drop(struct call *);
CUresult retain(CUmemGenericAllocationHandle);
CUresult keep_mapping(CUdeviceptr, size_t bytes, CUmemGenericAllocationHandle);
CUresult drop_mappings(CUdeviceptr, size_t bytes);
CUresult reserve_context(struct call *, CUdevice);
CUresult keep_context(struct call *, CUcontext);
CUresult drop_context(CUcontext);
CUresult reserve_primary(struct call *, CUdevice);
CUresult keep_primary(struct call *, CUdevice, CUcontext);
CUresult drop_primary(CUdevice);

// pools.c
CUmemoryPool current_pool(void);
CUresult keep_pool(CUmemoryPool, CUmemLocation);
CUresult drop_pool(CUmemoryPool);
CUresult reserve_in_pool(struct call *, CUmemoryPool, size_t bytes, CUstream);
CUresult keep_in_pool(struct call *, CUdeviceptr, CUstream);
CUresult settle_pools(void);
bool trim_pools(void); // returns whether there were any
void clear_pools(CUdevice);
CUresult plan_graph(CUmemLocation, size_t bytes);
CUresult plan_node(const CUgraphNodeParams *);
CUresult upload_graph(CUgraphExec, CUstream);
CUresult check_graphs(void);

// pace.c
void throttle(CUstream);

static inline CUresult pace(CUstream s) {
    if (__builtin_expect(atomic_load_explicit(&limits->duty, memory_order_relaxed) < FULL_DUTY, 0))
        throttle(s);
    return CUDA_SUCCESS;
}

// As much of the CUDA driver's ABI as the interposer needs. Structs are cut short after what is used.
// With -DNVIDIA_HEADERS, the real declarations stand in for these and every figure here is checked against them.
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef NVIDIA_HEADERS
#include <cudaTypedefs.h>
#define CONSTANT(name, value) _Static_assert(name == value, #name);
#else
#define CONSTANT(name, value) enum { name = value };

typedef int CUresult, CUdevice, CUdriverProcAddressQueryResult;
typedef unsigned long long CUdeviceptr, CUmemGenericAllocationHandle;
typedef void *CUcontext, *CUstream, *CUevent, *CUfunction, *CUmemoryPool, *CUarray, *CUmipmappedArray;
typedef void *CUgraph, *CUgraphNode, *CUgraphExec;
typedef void CUexecAffinityParam, CUctxCreateParams, CUgraphEdgeData, CUDA_LAUNCH_PARAMS;
typedef int CUmemPool_attribute, CUgraphMem_attribute, CUstreamCaptureStatus, CUstreamCaptureMode;

typedef struct {
    char bytes[16];
} CUuuid;

typedef struct {
    int type, id;
} CUmemLocation;

typedef struct {
    int unread[2];
    CUmemLocation location;
} CUmemAllocationProp, CUmemPoolProps;

typedef struct {
    CUmemPoolProps poolProps;
    char unread[88];
    size_t bytesize;
    CUdeviceptr dptr;
} CUDA_MEM_ALLOC_NODE_PARAMS;

typedef struct {
    int type, unread[3];
    CUDA_MEM_ALLOC_NODE_PARAMS alloc;
} CUgraphNodeParams;

typedef struct {
    size_t Width, Height;
    unsigned Format, NumChannels;
} CUDA_ARRAY_DESCRIPTOR;

typedef struct {
    size_t Width, Height, Depth;
    unsigned Format, NumChannels, Flags;
} CUDA_ARRAY3D_DESCRIPTOR;

typedef struct {
    unsigned unread[7];
    CUstream hStream;
} CUlaunchConfig;

#define CU_STREAM_PER_THREAD ((CUstream)2)
#endif

CONSTANT(CUDA_SUCCESS, 0)
CONSTANT(CUDA_ERROR_OUT_OF_MEMORY, 2)
CONSTANT(CUDA_ERROR_NOT_READY, 600)
CONSTANT(CUDA_ERROR_NOT_SUPPORTED, 801)
CONSTANT(CU_GET_PROC_ADDRESS_LEGACY_STREAM, 1)
CONSTANT(CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, 2)
CONSTANT(CU_MEM_LOCATION_TYPE_DEVICE, 1)
CONSTANT(CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, 5)
CONSTANT(CU_MEMPOOL_ATTR_USED_MEM_CURRENT, 7)
CONSTANT(CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, 2)
CONSTANT(CU_GRAPH_NODE_TYPE_MEM_ALLOC, 10)
CONSTANT(CU_STREAM_CAPTURE_STATUS_NONE, 0)
CONSTANT(CU_STREAM_CAPTURE_MODE_RELAXED, 2)
CONSTANT(CU_AD_FORMAT_UNSIGNED_INT16, 0x02)
CONSTANT(CU_AD_FORMAT_UNSIGNED_INT32, 0x03)
CONSTANT(CU_AD_FORMAT_SIGNED_INT16, 0x09)
CONSTANT(CU_AD_FORMAT_SIGNED_INT32, 0x0a)
CONSTANT(CU_AD_FORMAT_HALF, 0x10)
CONSTANT(CU_AD_FORMAT_FLOAT, 0x20)
CONSTANT(CUDA_ARRAY3D_LAYERED, 0x01)
CONSTANT(CUDA_ARRAY3D_CUBEMAP, 0x04)
CONSTANT(CUDA_ARRAY3D_SPARSE, 0x40)
CONSTANT(CUDA_ARRAY3D_DEFERRED_MAPPING, 0x80)

#define FIELD(type, field, offset) _Static_assert(offsetof(type, field) == offset, #type "." #field);
FIELD(CUmemAllocationProp, location.id, 12)
FIELD(CUmemPoolProps, location.id, 12)
FIELD(CUDA_MEM_ALLOC_NODE_PARAMS, bytesize, 104)
FIELD(CUgraphNodeParams, alloc.bytesize, 120)
FIELD(CUDA_ARRAY_DESCRIPTOR, NumChannels, 20)
FIELD(CUDA_ARRAY3D_DESCRIPTOR, Flags, 32)
FIELD(CUlaunchConfig, hStream, 32)

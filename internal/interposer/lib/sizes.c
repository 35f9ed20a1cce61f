// What an allocation will take of the GPU. NVML's figure makes up for any error in these estimates.
#include "interposer.h"

#define ENORMOUS (UINT64_C(1) << 48) // more than any cap, and small enough to add up

static uint64_t times(uint64_t a, uint64_t b) {
    uint64_t product;
    return __builtin_mul_overflow(a, b, &product) || product > ENORMOUS ? ENORMOUS : product;
}

static uint64_t round_up(uint64_t bytes, uint64_t unit) { return (times(bytes, 1) + unit - 1) / unit * unit; }

// The driver gives large allocations whole pages, and packs small ones.
struct charge resident(int gpu, uint64_t bytes) {
    return (struct charge){.gpu = gpu, .bytes = (int64_t)round_up(bytes, bytes < MIB ? 512 : 2 * MIB)};
}

struct charge loose(int gpu, uint64_t bytes) {
    struct charge c = resident(gpu, bytes);
    c.loose = c.bytes;
    return c;
}

uint64_t pitched_bytes(size_t width, size_t height) { return times(round_up(width, 512), height); }

static uint64_t channel_bytes(unsigned format) {
    switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT: return 4;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF: return 2;
    default: return 1;
    }
}

static uint64_t extent(size_t size, unsigned level) { return size >> level ? size >> level : 1; }

uint64_t array_bytes(const CUDA_ARRAY3D_DESCRIPTOR *a, unsigned levels) {
    if (!a || a->Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING))
        return 0; // its memory comes from cuMemCreate
    bool layers = a->Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP);
    uint64_t elements = 0;
    for (unsigned level = 0; level < clamp(levels, 1, 32); level++)
        elements +=
            times(times(extent(a->Width, level), extent(a->Height, level)), extent(a->Depth, layers ? 0 : level));
    return times(elements, a->NumChannels * channel_bytes(a->Format));
}

uint64_t flat_array_bytes(const CUDA_ARRAY_DESCRIPTOR *a) {
    return a ? array_bytes(&(CUDA_ARRAY3D_DESCRIPTOR){a->Width, a->Height, 0, a->Format, a->NumChannels, 0}, 1) : 0;
}

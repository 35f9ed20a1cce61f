// Device memory: plain, pitched, managed, arrays and modules.
#include "cuda.h"

#include <pthread.h>
#include <stdlib.h>

#define UNIFIED_BYTES (120000 * MIB)

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct block *blocks;
static uint64_t next_address = UINT64_C(0x7f0000000000);

static uint64_t usable(unsigned gpu) {
    struct sim_gpu *g = &sim->gpus[gpu];
    if (books(gpu)->instance)
        return sim_profile(g, g->instances[books(gpu)->instance - 1].profile)->mib * MIB;
    return g->total ? g->total - g->reserved : UNIFIED_BYTES;
}

static uint64_t unused(unsigned gpu) {
    uint64_t bytes = usable(gpu) - sim_used(gpu, books(gpu)->instance);
    for (int device = 0; books(gpu)->server && device < SIM_GPUS; device++) {
        unsigned there;
        if (gpu_of(device, &there) == OK && there == gpu && mps_limit(device) - books(gpu)->memory < bytes)
            bytes = mps_limit(device) - books(gpu)->memory;
    }
    return bytes;
}

result take(unsigned gpu, uint64_t bytes) {
    sim_lock();
    if (bytes > unused(gpu))
        sim_reap();
    bool fits = bytes <= unused(gpu);
    books(gpu)->memory += fits ? bytes : 0;
    sim_unlock();
    return fits ? OK : OUT_OF_MEMORY;
}

void give_back(unsigned gpu, uint64_t bytes) {
    sim_lock();
    books(gpu)->memory -= bytes;
    sim_unlock();
}

EXPORT result cuDeviceTotalMem_v2(size_t *bytes, int device) {
    unsigned gpu;
    result r = gpu_of(device, &gpu);
    if (r == OK)
        *bytes = usable(gpu);
    return r;
}

EXPORT result cuMemGetInfo_v2(size_t *free, size_t *total) {
    struct context *c = current();
    if (!c)
        return INVALID_CONTEXT;
    sim_lock();
    sim_reap();
    *total = usable(c->gpu), *free = unused(c->gpu);
    sim_unlock();
    return OK;
}

result allocate(uint64_t *address, struct block block) {
    result r = !(block.context = current()) ? INVALID_CONTEXT : !address ? INVALID_VALUE : OK;
    if (r != OK || (!block.pool && (r = take(block.context->gpu, block.bytes)) != OK))
        return r;
    struct block *b = malloc(sizeof *b);
    pthread_mutex_lock(&mutex);
    block.next = blocks, block.address = *address = next_address;
    *(blocks = b) = block;
    next_address += round_up(block.bytes + 1, 512);
    pthread_mutex_unlock(&mutex);
    return OK;
}

// release frees the newest block that has the address or is in the context, and returns whether there was one.
static bool release(uint64_t address, struct context *context) {
    pthread_mutex_lock(&mutex);
    struct block **link = &blocks;
    while (*link && (*link)->address != address && (*link)->context != context)
        link = &(*link)->next;
    struct block *b = *link;
    if (b) {
        next_address = b == blocks ? b->address : next_address; // addresses come back, as real ones do
        *link = b->next;
    }
    pthread_mutex_unlock(&mutex);
    if (!b)
        return false;
    if (b->pool)
        return_to_pool(b->pool, b->bytes);
    else
        give_back(b->context->gpu, b->bytes);
    return free(b), true;
}

void free_all(struct context *c) {
    while (release(0, c)) {
    }
}

EXPORT result cuMemAlloc_v2(uint64_t *address, size_t bytes) {
    if (bytes == 0 || bytes > INT64_MAX)
        return bytes ? OUT_OF_MEMORY : INVALID_VALUE;
    return allocate(address, (struct block){.bytes = round_up(bytes, bytes < MIB ? 512 : 2 * MIB)});
}

// A block remembers one word, which is enough to fill it and read it back.
static result touch(uint64_t address, uint32_t *word, bool write) {
    if (!current())
        return INVALID_CONTEXT;
    pthread_mutex_lock(&mutex);
    struct block *b = blocks;
    while (b && b->address != address)
        b = b->next;
    if (b)
        *word = b->fill = write ? *word : b->fill;
    result r = b ? condition(b->context->gpu) : INVALID_VALUE;
    pthread_mutex_unlock(&mutex);
    return r;
}

EXPORT result cuMemsetD32_v2(uint64_t address, uint32_t word, size_t count) {
    return (void)count, touch(address, &word, true);
}

EXPORT result cuMemcpyDtoH_v2(uint32_t *words, uint64_t address, size_t bytes) {
    result r = touch(address, words, false);
    for (size_t i = 1; r == OK && i < bytes / sizeof *words; i++)
        words[i] = *words;
    return r;
}

// No real driver has this. It stands for the next change of an ABI.
EXPORT result cuMemAlloc_v3(unsigned flags, uint64_t *address, size_t bytes) {
    return flags ? INVALID_VALUE : cuMemAlloc_v2(address, bytes);
}

EXPORT result cuMemAllocPitch_v2(uint64_t *address, size_t *pitch, size_t width, size_t height, unsigned element) {
    return element % 4 ? INVALID_VALUE : cuMemAlloc_v2(address, (*pitch = round_up(width, 512)) * height);
}

// Managed memory is never touched here, so it stays on the host. Imported memory is its exporter's.
EXPORT result cuMemAllocManaged(uint64_t *address, size_t bytes, unsigned flags) {
    return bytes && flags ? allocate(address, (struct block){0}) : INVALID_VALUE;
}

struct ipc_handle {
    char bytes[64];
};

EXPORT result cuIpcOpenMemHandle_v2(uint64_t *address, struct ipc_handle handle, unsigned flags) {
    return (void)handle, (void)flags, allocate(address, (struct block){0});
}

EXPORT result cuMemFree_v2(uint64_t address) { return release(address, NULL) ? OK : INVALID_VALUE; }
EXPORT result cuMemFreeAsync(uint64_t address, struct stream *s) { return capture_of(s) ? OK : cuMemFree_v2(address); }
PER_THREAD(cuMemFreeAsync, (uint64_t address, struct stream *s), (address, s))

struct array_2d {
    size_t width, height;
    unsigned format, channels;
};

struct array_3d {
    size_t width, height, depth;
    unsigned format, channels, flags;
};

EXPORT result cuMipmappedArrayCreate(uint64_t *array, const struct array_3d *a, unsigned levels) {
    enum { BYTE = 0x1, FLOAT = 0x20, UNBACKED = 0x40 | 0x80 };
    if (a->format != BYTE && a->format != FLOAT)
        return NOT_SUPPORTED;
    uint64_t elements = 0;
    for (unsigned level = 0; level < levels && !(a->flags & UNBACKED); level++)
        elements += (a->width >> level ?: 1) * (a->height >> level ?: 1) * (a->depth >> level ?: 1);
    return allocate(array, (struct block){.bytes = elements * a->channels * (a->format == FLOAT ? 4 : 1)});
}

EXPORT result cuArray3DCreate_v2(uint64_t *array, const struct array_3d *a) {
    return cuMipmappedArrayCreate(array, a, 1);
}

EXPORT result cuArrayCreate_v2(uint64_t *array, const struct array_2d *a) {
    return cuArray3DCreate_v2(array, &(struct array_3d){a->width, a->height, 0, a->format, a->channels, 0});
}

EXPORT result cuArrayDestroy(uint64_t array) { return cuMemFree_v2(array); }
EXPORT result cuMipmappedArrayDestroy(uint64_t array) { return cuMemFree_v2(array); }

EXPORT result cuModuleLoadData(uint64_t *module, const void *image) {
    return image ? allocate(module, (struct block){.bytes = setting("GPUSIM_MODULE_MIB", 0) * MIB}) : INVALID_VALUE;
}

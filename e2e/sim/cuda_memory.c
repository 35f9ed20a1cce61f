// Device memory.
#include "cuda.h"

#include <pthread.h>
#include <stdlib.h>

#define UNIFIED_BYTES (120000 * MIB)

struct allocation {
    struct allocation *next;
    uint64_t address, bytes;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static uint64_t next_address = UINT64_C(0x7f0000000000);

static uint64_t usable(unsigned gpu) {
    return sim->gpus[gpu].total ? sim->gpus[gpu].total - sim->gpus[gpu].reserved : UNIFIED_BYTES;
}

result take(unsigned gpu, uint64_t bytes) {
    sim_lock();
    if (bytes > usable(gpu) - sim_used(gpu))
        sim_reap();
    bool fits = bytes <= usable(gpu) - sim_used(gpu);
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
    *total = usable(c->gpu), *free = *total - sim_used(c->gpu);
    sim_unlock();
    return OK;
}

EXPORT result cuMemAlloc_v2(uint64_t *address, size_t bytes) {
    struct context *c = current();
    result r = !c ? INVALID_CONTEXT : bytes == 0 ? INVALID_VALUE : take(c->gpu, bytes);
    if (r != OK)
        return r;
    struct allocation *a = malloc(sizeof *a);
    pthread_mutex_lock(&mutex);
    *a = (struct allocation){c->allocations, *address = next_address, bytes};
    c->allocations = a;
    next_address += (bytes + 511) / 512 * 512;
    pthread_mutex_unlock(&mutex);
    return OK;
}

EXPORT result cuMemFree_v2(uint64_t address) {
    struct context *c = current();
    if (!c)
        return INVALID_CONTEXT;
    pthread_mutex_lock(&mutex);
    struct allocation **link = &c->allocations;
    while (*link && (*link)->address != address)
        link = &(*link)->next;
    struct allocation *a = *link;
    if (a)
        *link = a->next;
    pthread_mutex_unlock(&mutex);
    if (!a)
        return INVALID_VALUE;
    give_back(c->gpu, a->bytes);
    free(a);
    return OK;
}

void free_all(struct context *c) {
    for (struct allocation *a; (a = c->allocations); free(a)) {
        c->allocations = a->next;
        give_back(c->gpu, a->bytes);
    }
}

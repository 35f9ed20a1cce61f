// What this process has been charged for, so that a free refunds it exactly once.
//
// A record is hidden before the driver frees its memory, and removed afterwards. In between, another thread can already
// be given the same address.
#include "interposer.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

struct record {
    struct record *next;
    enum kind kind;
    uint64_t key;
    struct charge charge;
    CUcontext owner;       // whose end frees it; VMM memory has none
    unsigned references;   // a handle has one more for each retain and each mapping
    struct record *handle; // of a mapping, unless it was imported
    bool hidden;
    size_t length; // of a mapping
};

enum { BITS = 14 };

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct record *buckets[1 << BITS];
static bool any;

static void after_fork(void) {
    mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    if (any)
        memset(buckets, 0, sizeof buckets);
}

__attribute__((constructor)) static void start(void) { pthread_atfork(NULL, NULL, after_fork); }

static struct record **bucket(uint64_t key) { return &buckets[key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - BITS)]; }

// These three need the mutex.

static struct record *lookup(enum kind kind, uint64_t key) {
    struct record *r = *bucket(key);
    while (r && (r->kind != kind || r->key != key || r->hidden))
        r = r->next;
    return r;
}

static void insert(struct record *r, enum kind kind, uint64_t key) {
    r->kind = kind, r->key = key, r->references = 1, r->next = *bucket(key);
    *bucket(key) = r;
    any = true;
}

static void release(struct record *r) {
    if (!r || --r->references > 0)
        return;
    struct record **link = bucket(r->key);
    while (*link != r)
        link = &(*link)->next;
    *link = r->next;
    if (r->kind == MAPPING)
        release(r->handle);
    else
        books_refund(r->charge);
    free(r);
}

static CUresult unlock(void) { return pthread_mutex_unlock(&mutex), CUDA_SUCCESS; }

CUresult refuse(int gpu) {
    usage->gpus[gpu].denied++;
    return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult reserve(struct call *c, struct charge charge) {
    if (charge.gpu == NO_GPU || (charge.bytes == 0 && charge.contexts == 0))
        return CUDA_SUCCESS;
    // The driver, too, empties its pools before it gives up.
    if (!books_take(charge) && !(trim_pools() && books_take(charge)))
        return refuse(charge.gpu);
    if (!(c->reserved = malloc(sizeof *c->reserved)))
        return books_refund(charge), CUDA_ERROR_OUT_OF_MEMORY;
    *c->reserved = (struct record){.charge = charge};
    return CUDA_SUCCESS;
}

void cancel(struct call *c) {
    if (c->reserved)
        books_refund(c->reserved->charge);
    free(c->reserved);
    c->reserved = NULL;
    if (c->found) {
        pthread_mutex_lock(&mutex);
        c->found->hidden = false;
        unlock();
    }
}

static CUresult keep_for(struct call *c, enum kind kind, uint64_t key, CUcontext owner) {
    if (!c->reserved)
        return CUDA_SUCCESS;
    books_done(c->reserved->charge);
    pthread_mutex_lock(&mutex);
    if (kind != PRIMARY || !lookup(kind, key)) { // two threads can retain it at once
        c->reserved->owner = owner;
        insert(c->reserved, kind, key);
        c->reserved = NULL;
    }
    return unlock();
}

CUresult keep(struct call *c, enum kind kind, uint64_t key) {
    CUcontext owner = NULL;
    if (kind != HANDLE)
        real.cuCtxGetCurrent(&owner);
    return keep_for(c, kind, key, owner);
}

CUresult find(struct call *c, enum kind kind, uint64_t key) {
    pthread_mutex_lock(&mutex);
    if ((c->found = lookup(kind, key)))
        c->found->hidden = c->found->references == 1;
    return unlock();
}

CUresult drop(struct call *c) {
    pthread_mutex_lock(&mutex);
    release(c->found);
    c->found = NULL;
    return unlock();
}

static struct record *referenced(CUmemGenericAllocationHandle handle) {
    struct record *r = lookup(HANDLE, handle);
    return r ? (r->references++, r) : NULL;
}

CUresult retain(CUmemGenericAllocationHandle handle) {
    pthread_mutex_lock(&mutex);
    referenced(handle);
    return unlock();
}

CUresult keep_mapping(CUdeviceptr pointer, size_t bytes, CUmemGenericAllocationHandle handle) {
    struct record *r = malloc(sizeof *r);
    pthread_mutex_lock(&mutex);
    if (r) {
        *r = (struct record){.handle = referenced(handle), .length = bytes};
        insert(r, MAPPING, pointer);
    }
    return unlock();
}

// One call can unmap several mappings. A gap between them is crossed by the smallest page.
CUresult drop_mappings(CUdeviceptr pointer, size_t bytes) {
    pthread_mutex_lock(&mutex);
    for (size_t done = 0; done < bytes;) {
        struct record *r = lookup(MAPPING, pointer + done);
        done += r && r->length ? r->length : 2 * MIB;
        release(r);
    }
    return unlock();
}

CUresult reserve_context(struct call *c, CUdevice device) {
    return reserve(c, (struct charge){.gpu = gpu_of(device), .contexts = 1});
}

CUresult keep_context(struct call *c, CUcontext context) { return keep_for(c, CONTEXT, (uintptr_t)context, context); }

CUresult drop_context(CUcontext context) {
    pthread_mutex_lock(&mutex);
    for (size_t i = 0; context && i < 1 << BITS; i++)
        for (struct record *r = buckets[i], *next; r; r = next)
            if (next = r->next, r->owner == context && !r->hidden)
                release(r);
    return unlock();
}

static CUcontext primary(CUdevice device) {
    pthread_mutex_lock(&mutex);
    struct record *r = lookup(PRIMARY, (uint64_t)device);
    CUcontext context = r ? r->owner : NULL;
    return unlock(), context;
}

CUresult reserve_primary(struct call *c, CUdevice device) {
    return primary(device) ? CUDA_SUCCESS : reserve_context(c, device);
}

CUresult keep_primary(struct call *c, CUdevice device, CUcontext context) {
    return keep_for(c, PRIMARY, (uint64_t)device, context);
}

CUresult drop_primary(CUdevice device) {
    int active;
    if (real.cuDevicePrimaryCtxGetState(device, &(unsigned){0}, &active) != CUDA_SUCCESS || active)
        return CUDA_SUCCESS;
    clear_pools(device);
    return drop_context(primary(device));
}

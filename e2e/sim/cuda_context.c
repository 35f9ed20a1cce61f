// Initialisation, devices and contexts.
#include "cuda.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CONTEXT_BYTES (300 * MIB)

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static int self = -1; // this process's slot
static unsigned visible[SIM_GPUS], visible_count, context_count[SIM_GPUS];
static struct context primary[SIM_GPUS];
static _Thread_local struct context *thread_context;

struct context *current(void) { return thread_context && thread_context->retained ? thread_context : NULL; }
struct sim_context *books(unsigned gpu) { return &sim->contexts[gpu][self]; }

result gpu_of(int device, unsigned *gpu) {
    if (self < 0)
        return NOT_INITIALIZED;
    if (device < 0 || (unsigned)device >= visible_count)
        return INVALID_DEVICE;
    *gpu = visible[device];
    return sim->gpus[*gpu].lost ? UNKNOWN : OK;
}

EXPORT result cuInit(unsigned flags) {
    if (flags != 0)
        return INVALID_VALUE;
    if (!sim_attach(NULL) || !sim->module_version[0])
        return NO_DEVICE;
    sim_lock();
    if (self < 0 && (visible_count = sim_visible(visible)) > 0)
        self = sim_join();
    sim_unlock();
    return self < 0 ? NO_DEVICE : OK;
}

EXPORT result cuDeviceGetCount(int *count) { return *count = (int)visible_count, self < 0 ? NOT_INITIALIZED : OK; }
EXPORT result cuDeviceGet(int *device, int ordinal) { return *device = ordinal, gpu_of(ordinal, &(unsigned){0}); }

EXPORT result cuDeviceGetName(char *name, int size, int device) {
    unsigned gpu;
    result r = gpu_of(device, &gpu);
    if (r == OK)
        snprintf(name, (size_t)size, "%s", sim->gpus[gpu].name);
    return r;
}

EXPORT result cuDeviceGetUuid_v2(unsigned char uuid[16], int device) {
    unsigned gpu;
    result r = gpu_of(device, &gpu);
    if (r != OK)
        return r;
    const char *text = sim->gpus[gpu].uuid + strlen("GPU");
    for (int i = 0; i < 16; i++, text += 2)
        sscanf(text += *text == '-', "%2hhx", &uuid[i]);
    return OK;
}

static result open_context(struct context *c, int device) {
    result r = gpu_of(device, &c->gpu);
    if (r == OK && (r = take(c->gpu, CONTEXT_BYTES)) == OK) {
        c->device = device, c->retained = 1;
        books(c->gpu)->open = ++context_count[c->gpu];
    }
    return r;
}

static void close_context(struct context *c) {
    free_all(c);
    give_back(c->gpu, CONTEXT_BYTES);
    c->retained = 0;
    books(c->gpu)->open = --context_count[c->gpu];
}

EXPORT result cuDevicePrimaryCtxRetain(struct context **context, int device) {
    result r = gpu_of(device, &(unsigned){0});
    if (r != OK)
        return r;
    pthread_mutex_lock(&mutex);
    *context = &primary[device];
    if (primary[device].retained)
        primary[device].retained++;
    else
        r = open_context(*context, device);
    pthread_mutex_unlock(&mutex);
    return r;
}

EXPORT result cuDevicePrimaryCtxRelease_v2(int device) {
    result r = gpu_of(device, &(unsigned){0});
    pthread_mutex_lock(&mutex);
    if (r == OK && !primary[device].retained)
        r = INVALID_CONTEXT;
    else if (r == OK && --primary[device].retained == 0)
        close_context(&primary[device]);
    pthread_mutex_unlock(&mutex);
    return r;
}

EXPORT result cuCtxSetCurrent(struct context *context) { return thread_context = context, OK; }
EXPORT result cuCtxGetCurrent(struct context **context) { return *context = thread_context, OK; }

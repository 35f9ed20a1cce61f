// Initialisation, devices and contexts.
#include "cuda.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CONTEXT_BYTES (setting("GPUSIM_CONTEXT_MIB", 300) * MIB)

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static int self = -1; // this process's slot
static unsigned visible[SIM_GPUS], visible_count, context_count[SIM_GPUS];
static struct context primary[SIM_GPUS];
static _Thread_local struct context *thread_context;

uint64_t setting(const char *variable, uint64_t otherwise) {
    return getenv(variable) ? strtoull(getenv(variable), NULL, 10) : otherwise;
}

struct context *current(void) { return thread_context && thread_context->active ? thread_context : NULL; }
struct sim_context *books(unsigned gpu) { return &sim->contexts[gpu][self]; }

result gpu_of(int device, unsigned *gpu) {
    if (self < 0)
        return NOT_INITIALIZED;
    if (device < 0 || (unsigned)device >= visible_count)
        return INVALID_DEVICE;
    *gpu = visible[device];
    return sim->gpus[*gpu].lost ? UNKNOWN : OK;
}

// choose_visible applies CUDA_VISIBLE_DEVICES, whose list of ordinals and UUIDs ends at the first that is unknown.
static unsigned choose_visible(void) {
    unsigned given[SIM_GPUS], given_count = sim_visible(given), count = 0;
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    if (!list)
        return memcpy(visible, given, sizeof given), given_count;
    for (unsigned i = 0; *list && count < SIM_GPUS && i < given_count; i++) {
        char ordinal[16];
        size_t length = strcspn(list, ",");
        bool by_ordinal = (size_t)sprintf(ordinal, "%u", i) == length && strncmp(list, ordinal, length) == 0;
        if (by_ordinal || (length > 4 && strncmp(list, sim->gpus[given[i]].uuid, length) == 0))
            visible[count++] = given[i], list += length + (list[length] == ','), i = -1u;
    }
    return count;
}

EXPORT result cuInit(unsigned flags) {
    if (flags != 0)
        return INVALID_VALUE;
    if (!sim_attach(NULL) || !sim->module_version[0])
        return NO_DEVICE;
    sim_lock();
    if (self < 0 && (visible_count = choose_visible()) > 0)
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
        c->device = device, c->active = true;
        sim_lock();
        books(c->gpu)->open = ++context_count[c->gpu];
        sim_unlock();
    }
    return r;
}

static void close_context(struct context *c) {
    if (!c->active)
        return;
    free_all(c);
    give_back(c->gpu, CONTEXT_BYTES);
    c->active = false;
    sim_lock();
    books(c->gpu)->open = --context_count[c->gpu];
    sim_unlock();
}

EXPORT result cuDevicePrimaryCtxRetain(struct context **context, int device) {
    result r = gpu_of(device, &(unsigned){0});
    if (r != OK)
        return r;
    pthread_mutex_lock(&mutex);
    *context = &primary[device];
    if (primary[device].active || (r = open_context(*context, device)) == OK)
        primary[device].retained++;
    pthread_mutex_unlock(&mutex);
    return r;
}

static result let_go(int device, bool reset) {
    result r = gpu_of(device, &(unsigned){0});
    pthread_mutex_lock(&mutex);
    if (r == OK && !reset && !primary[device].retained)
        r = INVALID_CONTEXT;
    else if (r == OK && (reset || --primary[device].retained == 0))
        close_context(&primary[device]);
    pthread_mutex_unlock(&mutex);
    return r;
}

EXPORT result cuDevicePrimaryCtxRelease(int device) { return let_go(device, false); }
EXPORT result cuDevicePrimaryCtxRelease_v2(int device) { return let_go(device, false); }
EXPORT result cuDevicePrimaryCtxReset(int device) { return let_go(device, true); }
EXPORT result cuDevicePrimaryCtxReset_v2(int device) { return let_go(device, true); }

EXPORT result cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) {
    result r = gpu_of(device, flags);
    pthread_mutex_lock(&mutex);
    *flags = 0, *active = r == OK && primary[device].active;
    pthread_mutex_unlock(&mutex);
    return r;
}

EXPORT result cuCtxCreate_v2(struct context **context, unsigned flags, int device) {
    struct context *c = calloc(1, sizeof *c);
    result r = flags > 0xff ? INVALID_VALUE : open_context(c, device);
    if (r != OK)
        return free(c), r;
    return *context = thread_context = c, OK;
}

EXPORT result cuCtxCreate_v3(struct context **context, void *affinity, int count, unsigned flags, int device) {
    return affinity || count ? NOT_SUPPORTED : cuCtxCreate_v2(context, flags, device);
}

EXPORT result cuCtxCreate_v4(struct context **context, void *parameters, unsigned flags, int device) {
    return parameters ? NOT_SUPPORTED : cuCtxCreate_v2(context, flags, device);
}

EXPORT result cuCtxDestroy_v2(struct context *c) {
    if (!c)
        return INVALID_VALUE;
    close_context(c);
    thread_context = thread_context == c ? NULL : thread_context;
    return free(c), OK;
}

EXPORT result cuCtxSetCurrent(struct context *context) { return thread_context = context, OK; }
EXPORT result cuCtxGetCurrent(struct context **context) { return *context = thread_context, OK; }
EXPORT result cuCtxGetDevice(int *device) { return current() ? (*device = current()->device, OK) : INVALID_CONTEXT; }

// Kernels. Each one takes as many nanoseconds of the whole GPU as its first parameter says.
#include "cuda.h"

#define QUEUE_DEPTH 1024

// drain waits until at most limit nanoseconds of this process's work are queued.
static void drain(unsigned gpu, uint64_t limit) {
    for (;;) {
        sim_lock();
        uint64_t queued = books(gpu)->submitted - books(gpu)->done;
        sim_unlock();
        if (queued <= limit)
            return;
        sim_sleep(queued - limit);
    }
}

EXPORT result cuModuleLoadData(const void **module, const void *image) {
    return *module = image, current() ? OK : INVALID_CONTEXT;
}

EXPORT result cuModuleGetFunction(const void **function, const void *module, const char *name) {
    return *function = module, name ? OK : INVALID_VALUE;
}

EXPORT result cuLaunchKernel(void *function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                             unsigned bz, unsigned shared, void *stream, void **parameters, void **extra) {
    (void)shared, (void)stream, (void)extra;
    struct context *c = current();
    if (!c)
        return INVALID_CONTEXT;
    if (!function || !gx || !gy || !gz || !bx || !by || !bz)
        return INVALID_VALUE;
    uint64_t work = parameters ? *(uint64_t *)parameters[0] : 0;
    if (work > 0) {
        drain(c->gpu, QUEUE_DEPTH * work);
        sim_lock();
        books(c->gpu)->submitted += work;
        sim_unlock();
    }
    return sim->gpus[c->gpu].lost ? UNKNOWN : OK;
}

EXPORT result cuCtxSynchronize(void) { return current() ? (drain(current()->gpu, 0), OK) : INVALID_CONTEXT; }

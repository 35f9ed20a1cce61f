// What the parts of the simulated libnvidia-ml.so.1 share.
// With -DSPARSE it lacks the symbols that an older driver may lack.
#pragma once

#include "mig.h"

typedef enum {
    OK = 0,
    UNINITIALIZED = 1,
    INVALID_ARGUMENT = 2,
    NOT_SUPPORTED = 3,
    NO_PERMISSION = 4,
    NOT_FOUND = 6,
    INSUFFICIENT_SIZE = 7,
    DRIVER_NOT_LOADED = 9,
    TIMEOUT = 10,
    GPU_IS_LOST = 15,
    VERSION_MISMATCH = 18,
    IN_USE = 19,
    INSUFFICIENT_RESOURCES = 23,
    ARGUMENT_VERSION_MISMATCH = 25,
} result;

// A handle points at a GPU or, for a MIG device, at a compute instance inside one.
typedef void *device;

static inline unsigned number(const void *handle) {
    return (unsigned)((size_t)((const char *)handle - (const char *)sim->gpus) / sizeof *sim->gpus);
}

static inline struct sim_gpu *gpu(const void *handle) { return &sim->gpus[number(handle)]; }
static inline bool is_mig(device d) { return d != gpu(d); }

// The id of the GPU instance that a handle points into, and that of the compute instance.
static inline unsigned instance_id(const void *handle) {
    return (unsigned)((size_t)((const char *)handle - (char *)gpu(handle)->instances) / sizeof(struct sim_instance));
}

static inline struct sim_instance *instance(const void *handle) { return &gpu(handle)->instances[instance_id(handle)]; }
static inline unsigned compute_id(const uint32_t *handle) { return (unsigned)(handle - instance(handle)->computes); }

// enter is where every call on a GPU fails or hangs.
result enter(device);
result give(device, unsigned *to, unsigned value);

// mig_device returns the GPU's MIG device with that index among those that the caller may use, or NULL.
device mig_device(struct sim_gpu *, unsigned index);

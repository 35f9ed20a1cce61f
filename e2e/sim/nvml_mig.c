// NVML: MIG mode, GPU instances and compute instances.
#include "nvml.h"

#include <string.h>

enum { PROFILE_INDICES = 17, COMPUTE_PROFILE_INDICES = 9 };

struct placement {
    uint32_t start, size;
};

struct engines {
    uint32_t multiprocessors, copy, decoders, encoders, jpeg, optical_flow;
};

static struct engines engines_of(const struct sim_profile *p, unsigned slices) {
    bool media = p->id == 0 || strchr(p->name, '+');
    return (struct engines){
        p->multiprocessors * slices / p->slices, p->slices, (p->slices + media) / 2, 0, media, media};
}

static const struct sim_profile *profile_of(const void *handle) {
    return sim_profile(gpu(handle), instance(handle)->profile);
}

// manage stands at the start of a call that needs MIG mode and the right to manage it.
static result manage(device d) {
    result r = enter(d);
    return r != OK ? r : !gpu(d)->mig ? NOT_SUPPORTED : sim_may_manage() ? OK : NO_PERMISSION;
}

// in_use reports whether a process is in an instance, given as in sim_context, or holds the GPU in any way.
static bool in_use(device d, unsigned instance) {
    sim_reap();
    for (struct sim_context *c = sim->contexts[number(d)]; c < sim->contexts[number(d)] + SIM_PROCESSES; c++)
        if (instance ? c->open && c->instance == instance : c->open || c->watches)
            return true;
    return !instance && gpu(d)->monitored;
}

EXPORT result nvmlDeviceGetMigMode(device d, unsigned *current, unsigned *pending) {
    return gpu(d)->mig_table ? (*pending = gpu(d)->mig_pending, give(d, current, gpu(d)->mig)) : NOT_SUPPORTED;
}

// A mode that cannot take effect stays pending, and only the second result says so.
EXPORT result nvmlDeviceSetMigMode(device d, unsigned mode, result *activation) {
    result r = enter(d);
    if (r != OK || !gpu(d)->mig_table || !sim_may_manage())
        return r != OK ? r : gpu(d)->mig_table ? NO_PERMISSION : NOT_SUPPORTED;
    sim_lock();
    bool busy = in_use(d, 0);
    for (unsigned id = 0; id < SIM_INSTANCES; id++)
        busy |= gpu(d)->instances[id].exists;
    gpu(d)->mig_pending = mode;
    *activation = busy && gpu(d)->mig != (bool)mode ? IN_USE : (gpu(d)->mig = mode, OK);
    sim_unlock();
    return OK;
}

struct profile_info {
    uint32_t id, peer_to_peer, slices, most;
    struct engines engines;
    uint64_t mib;
};

EXPORT result nvmlDeviceGetGpuInstanceProfileInfo(device d, unsigned index, struct profile_info *info) {
    const struct sim_profile *p = sim_profile(gpu(d), index);
    if (!p)
        return index < PROFILE_INDICES ? NOT_SUPPORTED : INVALID_ARGUMENT;
#ifdef SPARSE // an older driver tells no profile until the mode is on
    if (!gpu(d)->mig)
        return NOT_SUPPORTED;
#endif
    *info = (struct profile_info){p->id, 0, p->slices, p->most, engines_of(p, p->slices), p->mib};
    return enter(d);
}

EXPORT result nvmlDeviceGetGpuInstancePossiblePlacements_v2(device d, unsigned id, struct placement *placements,
                                                            unsigned *count) {
    const struct sim_profile *p = sim_profile_by_id(gpu(d), id);
    if (!p)
        return INVALID_ARGUMENT;
    *count = 0;
    for (uint32_t start = 0; start < 8; start++)
        if (p->starts >> start & 1 && ++*count && placements)
            placements[*count - 1] = (struct placement){start, p->size};
    return enter(d);
}

EXPORT result nvmlDeviceCreateGpuInstanceWithPlacement(device d, unsigned id, const struct placement *at,
                                                       struct sim_instance **made) {
    const struct sim_profile *p = sim_profile_by_id(gpu(d), id);
    result r = manage(d);
    if (r != OK || !p || at->size != p->size || at->start > 7 || !(p->starts >> at->start & 1))
        return r != OK ? r : INVALID_ARGUMENT;
    sim_lock();
    *made = sim_make_instance(gpu(d), p, at->start);
    sim_unlock();
    return *made ? OK : INSUFFICIENT_RESOURCES;
}

EXPORT result nvmlGpuInstanceDestroy(struct sim_instance *i) {
    result r = manage(i);
    sim_lock();
    for (unsigned id = 0; r == OK && id < SIM_COMPUTES; id++)
        r = i->computes[id] ? IN_USE : OK;
    i->exists &= r != OK;
    sim_unlock();
    return r;
}

EXPORT result nvmlDeviceGetGpuInstances(device d, unsigned id, struct sim_instance **found, unsigned *count) {
    result r = sim_profile_by_id(gpu(d), id) ? manage(d) : INVALID_ARGUMENT;
    *count = 0;
    for (struct sim_instance *i = gpu(d)->instances; r == OK && i < gpu(d)->instances + SIM_INSTANCES; i++)
        if (i->exists && profile_of(i)->id == id)
            found[(*count)++] = i;
    return r;
}

EXPORT result nvmlDeviceGetGpuInstanceById(device d, unsigned id, struct sim_instance **found) {
    return id < SIM_INSTANCES && gpu(d)->instances[id].exists ? (*found = &gpu(d)->instances[id], manage(d))
                                                              : NOT_FOUND;
}

struct instance_info {
    device device;
    uint32_t id, profile;
    struct placement placement;
};

EXPORT result nvmlGpuInstanceGetInfo(struct sim_instance *i, struct instance_info *info) {
    *info = (struct instance_info){gpu(i), instance_id(i), profile_of(i)->id, {i->start, profile_of(i)->size}};
    return enter(i);
}

// The slices of each compute profile. Their ids are their indices.
static const uint32_t compute_slices[COMPUTE_PROFILE_INDICES] = {1, 2, 3, 4, 7};

static uint32_t compute_profile(uint32_t slices) { return slices == 7 ? 4 : slices - 1; }

struct compute_profile_info {
    uint32_t id, slices, most;
    struct engines engines;
};

EXPORT result nvmlGpuInstanceGetComputeInstanceProfileInfo(struct sim_instance *i, unsigned index, unsigned engine,
                                                           struct compute_profile_info *info) {
    if (index >= COMPUTE_PROFILE_INDICES || engine > 0)
        return INVALID_ARGUMENT;
    uint32_t slices = compute_slices[index];
    if (slices == 0 || slices > profile_of(i)->slices)
        return NOT_SUPPORTED;
    *info =
        (struct compute_profile_info){index, slices, profile_of(i)->slices / slices, engines_of(profile_of(i), slices)};
    return enter(i);
}

EXPORT result nvmlGpuInstanceCreateComputeInstance(struct sim_instance *i, unsigned id, uint32_t **made) {
    result r = id < COMPUTE_PROFILE_INDICES && compute_slices[id] ? manage(i) : INVALID_ARGUMENT;
    sim_lock();
    if (r == OK && !(*made = sim_make_compute(gpu(i), i, compute_slices[id])))
        r = INSUFFICIENT_RESOURCES;
    sim_unlock();
    return r;
}

EXPORT result nvmlComputeInstanceDestroy(uint32_t *compute) {
    result r = manage(compute);
    sim_lock();
    if (r == OK)
        r = in_use(compute, 1 + instance_id(compute)) ? IN_USE : (*compute = 0, OK);
    sim_unlock();
    return r;
}

EXPORT result nvmlGpuInstanceGetComputeInstanceById(struct sim_instance *i, unsigned id, uint32_t **found) {
    return id < SIM_COMPUTES && i->computes[id] ? (*found = &i->computes[id], manage(i)) : NOT_FOUND;
}

struct compute_info {
    device device;
    struct sim_instance *instance;
    uint32_t id, profile;
    struct placement placement;
};

EXPORT result nvmlComputeInstanceGetInfo_v2(uint32_t *c, struct compute_info *info) {
    *info = (struct compute_info){gpu(c), instance(c), compute_id(c), compute_profile(*c), {0, *c}};
    return enter(c);
}

// Indices move up when an instance goes, so the same one can name another device from call to call.
device mig_device(struct sim_gpu *g, unsigned index) {
    for (unsigned id = 0; id < SIM_INSTANCES; id++)
        for (unsigned compute = 0; g->instances[id].exists && compute < SIM_COMPUTES; compute++)
            if (g->instances[id].computes[compute] && sim_may_use(g, id, compute) && index-- == 0)
                return &g->instances[id].computes[compute];
    return NULL;
}

EXPORT result nvmlDeviceGetMaxMigDeviceCount(device d, unsigned *count) {
    return give(d, count, gpu(d)->mig_table ? sim_profile(gpu(d), 0)->most : 0);
}

EXPORT result nvmlDeviceGetMigDeviceHandleByIndex(device d, unsigned index, device *found) {
    result r = enter(d);
    return r != OK || (*found = mig_device(gpu(d), index)) ? r : NOT_FOUND;
}

static result enter_mig(device d) { return is_mig(d) && *(uint32_t *)d ? enter(d) : INVALID_ARGUMENT; }

EXPORT result nvmlDeviceGetDeviceHandleFromMigDeviceHandle(device d, device *parent) {
    return *parent = gpu(d), enter_mig(d);
}
EXPORT result nvmlDeviceGetGpuInstanceId(device d, unsigned *id) {
    return is_mig(d) ? (*id = instance_id(d), enter_mig(d)) : NOT_SUPPORTED;
}
EXPORT result nvmlDeviceGetComputeInstanceId(device d, unsigned *id) {
    return is_mig(d) ? (*id = compute_id(d), enter_mig(d)) : NOT_SUPPORTED;
}

struct attributes {
    struct engines engines;
    uint32_t slices, compute_slices;
    uint64_t mib;
};

EXPORT result nvmlDeviceGetAttributes_v2(device d, struct attributes *a) {
    result r = enter_mig(d);
    if (r == OK)
        *a = (struct attributes){engines_of(profile_of(d), *(uint32_t *)d), profile_of(d)->slices, *(uint32_t *)d,
                                 profile_of(d)->mib};
    return r;
}

// libnvidia-ml.so.1. With -DSPARSE it lacks the symbols that an older driver may lack.
#include "state.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef enum {
    OK = 0,
    UNINITIALIZED = 1,
    INVALID_ARGUMENT = 2,
    NOT_SUPPORTED = 3,
    NOT_FOUND = 6,
    INSUFFICIENT_SIZE = 7,
    DRIVER_NOT_LOADED = 9,
    TIMEOUT = 10,
    GPU_IS_LOST = 15,
    VERSION_MISMATCH = 18,
    ARGUMENT_VERSION_MISMATCH = 25,
} result;

typedef struct sim_gpu *device;

struct pci {
    char legacy_id[16];
    uint32_t domain, bus, device, model, subsystem;
    char id[32];
};

struct process_info {
    uint32_t pid;
    uint64_t memory;
    uint32_t gpu_instance, compute_instance;
};

enum { XID_EVENT = 0x8, MAX_LINKS = 18 };

static atomic_int users;
static char loaded_version[32]; // of the files, when this library was first used
static unsigned visible[SIM_GPUS], visible_count;

static unsigned number(device d) { return (unsigned)(d - sim->gpus); }

static result driver(void) {
    if (!sim->module_version[0])
        return DRIVER_NOT_LOADED;
    return strcmp(loaded_version, sim->module_version) ? VERSION_MISMATCH : OK;
}

// enter is where every call on a GPU fails or hangs.
static result enter(device d) {
    if (users == 0)
        return UNINITIALIZED;
    if (d < sim->gpus || d >= sim->gpus + sim->gpu_count)
        return INVALID_ARGUMENT;
    while (__atomic_load_n(&d->hung, __ATOMIC_RELAXED))
        sim_sleep(10 * MS);
    return d->lost ? GPU_IS_LOST : driver();
}

static result give(device d, unsigned *to, unsigned value) {
    result r = enter(d);
    if (r == OK)
        *to = value;
    return r;
}

static result give_text(result r, char *to, unsigned size, const char *text) {
    return r != OK ? r : (unsigned)snprintf(to, size, "%s", text) < size ? OK : INSUFFICIENT_SIZE;
}

EXPORT result nvmlInit_v2(void) {
    if (!sim_attach(NULL))
        return DRIVER_NOT_LOADED;
    sim_lock();
    if (!loaded_version[0])
        memcpy(loaded_version, sim->files_version, sizeof loaded_version);
    result r = driver();
    if (r == OK && users++ == 0)
        visible_count = sim_visible(visible);
    sim_unlock();
    return r;
}

EXPORT result nvmlInitWithFlags(unsigned flags) { return (void)flags, nvmlInit_v2(); }
EXPORT result nvmlShutdown(void) { return users > 0 && users-- > 0 ? OK : UNINITIALIZED; }

EXPORT const char *nvmlErrorString(result r) {
    switch (r) {
    case OK: return "Success";
    case UNINITIALIZED: return "Uninitialized";
    case INVALID_ARGUMENT: return "Invalid Argument";
    case NOT_SUPPORTED: return "Not Supported";
    case NOT_FOUND: return "Not Found";
    case INSUFFICIENT_SIZE: return "Insufficient Size";
    case DRIVER_NOT_LOADED: return "Driver Not Loaded";
    case TIMEOUT: return "Timeout";
    case GPU_IS_LOST: return "GPU is lost";
    case VERSION_MISMATCH: return "Driver/library version mismatch";
    default: return "Unknown Error";
    }
}

EXPORT result nvmlSystemGetDriverVersion(char *version, unsigned size) {
    return give_text(users ? OK : UNINITIALIZED, version, size, loaded_version);
}

EXPORT result nvmlDeviceGetCount_v2(unsigned *count) { return *count = visible_count, users ? OK : UNINITIALIZED; }

EXPORT result nvmlDeviceGetHandleByIndex_v2(unsigned index, device *d) {
    return index < visible_count ? enter(*d = &sim->gpus[visible[index]]) : INVALID_ARGUMENT;
}

EXPORT result nvmlDeviceGetHandleByUUID(const char *uuid, device *d) {
    for (unsigned i = 0; i < visible_count; i++)
        if (strcmp(sim->gpus[visible[i]].uuid, uuid) == 0)
            return nvmlDeviceGetHandleByIndex_v2(i, d);
    return NOT_FOUND;
}

EXPORT result nvmlDeviceGetIndex(device d, unsigned *index) {
    unsigned i = 0;
    while (i < visible_count && visible[i] != number(d))
        i++;
    return give(d, index, i);
}

EXPORT result nvmlDeviceGetUUID(device d, char *uuid, unsigned size) {
    return give_text(enter(d), uuid, size, d->uuid);
}
EXPORT result nvmlDeviceGetName(device d, char *name, unsigned size) {
    return give_text(enter(d), name, size, d->name);
}
EXPORT result nvmlDeviceGetMinorNumber(device d, unsigned *minor) { return give(d, minor, d->minor); }
EXPORT result nvmlDeviceIsMigDeviceHandle(device d, unsigned *is) { return give(d, is, 0); }
EXPORT result nvmlDeviceGetPowerUsage(device d, unsigned *mw) { return give(d, mw, 70000 + 4000 * d->percent); }

EXPORT result nvmlDeviceGetTemperature(device d, int sensor, unsigned *celsius) {
    return sensor == 0 ? give(d, celsius, 32 + d->percent / 3) : INVALID_ARGUMENT;
}

EXPORT result nvmlDeviceGetMigMode(device d, unsigned *current, unsigned *pending) {
    return d->switch_links + d->bridge_links ? give(d, current, *pending = d->mig) : NOT_SUPPORTED;
}

static void describe_pci(struct pci *pci, uint32_t bus) {
    *pci = (struct pci){.bus = bus, .model = 0x233010de};
    snprintf(pci->legacy_id, sizeof pci->legacy_id, "0000:%02X:00.0", bus & 0xff);
    snprintf(pci->id, sizeof pci->id, "00000000:%02X:00.0", bus & 0xff);
}

EXPORT result nvmlDeviceGetPciInfo_v3(device d, struct pci *pci) { return describe_pci(pci, d->bus), enter(d); }

// Neighbours share a PCIe switch, and each half of the GPUs a NUMA node.
EXPORT result nvmlDeviceGetTopologyCommonAncestor(device a, device b, unsigned *level) {
    return give(a, level, (number(a) ^ 1) == number(b) ? 10 : a->numa == b->numa ? 40 : 50);
}

EXPORT result nvmlDeviceGetNvLinkState(device d, unsigned link, unsigned *active) {
    unsigned links = d->switch_links + d->bridge_links;
    if (link >= links)
        return link < MAX_LINKS ? NOT_SUPPORTED : INVALID_ARGUMENT;
    return give(d, active, d->switch_links || (number(d) ^ 2) < sim->gpu_count);
}

EXPORT result nvmlDeviceGetNvLinkRemotePciInfo_v2(device d, unsigned link, struct pci *pci) {
    describe_pci(pci, d->switch_links ? 5 + link % 4 : sim->gpus[number(d) ^ 2].bus);
    return enter(d);
}

static result memory(device d, uint64_t *used) {
    result r = enter(d);
    if (r != OK || d->total == 0)
        return r != OK ? r : NOT_SUPPORTED;
    sim_lock();
    sim_reap();
    *used = sim_used(number(d));
    sim_unlock();
    return OK;
}

// This version counts the driver's reservation as used.
EXPORT result nvmlDeviceGetMemoryInfo(device d, uint64_t total_free_used[3]) {
    uint64_t used = 0;
    result r = memory(d, &used);
    used += d->reserved;
    memcpy(total_free_used, (uint64_t[]){d->total, d->total - used, used}, 3 * sizeof used);
    return r;
}

EXPORT result nvmlDeviceGetUtilizationRates(device d, unsigned gpu_memory[2]) {
    result r = enter(d);
    if (r != OK || d->mig)
        return r != OK ? r : NOT_SUPPORTED;
    sim_lock();
    gpu_memory[0] = d->percent, gpu_memory[1] = d->percent / 2;
    sim_unlock();
    return OK;
}

EXPORT result nvmlDeviceGetComputeRunningProcesses_v3(device d, unsigned *count, struct process_info *infos) {
    result r = enter(d);
    if (r != OK)
        return r;
    unsigned found = 0;
    sim_lock();
    for (int process = 0; process < SIM_PROCESSES; process++) {
        struct sim_context *c = &sim->contexts[number(d)][process];
        pid_t pid = c->open ? sim_pid(process) : 0;
        if (pid > 0 && found++ < *count)
            infos[found - 1] = (struct process_info){(uint32_t)pid, d->total ? c->memory : UINT64_MAX, ~0u, ~0u};
    }
    sim_unlock();
    r = found > *count ? INSUFFICIENT_SIZE : OK;
    *count = found;
    return r;
}

EXPORT result nvmlDeviceGetGraphicsRunningProcesses_v3(device d, unsigned *count, struct process_info *infos) {
    return (void)infos, give(d, count, 0);
}

struct event_set {
    bool watched[SIM_GPUS];
    uint64_t seen[SIM_GPUS];
};

struct event {
    device device;
    uint64_t type, data;
    uint32_t gpu_instance, compute_instance;
};

EXPORT result nvmlEventSetCreate(struct event_set **set) { return *set = calloc(1, sizeof **set), OK; }
EXPORT result nvmlEventSetFree(struct event_set *set) { return free(set), OK; }

EXPORT result nvmlDeviceRegisterEvents(device d, uint64_t types, struct event_set *set) {
    result r = enter(d);
    if (r == OK && types & XID_EVENT)
        set->watched[number(d)] = true, set->seen[number(d)] = d->xid_count;
    return r;
}

EXPORT result nvmlEventSetWait_v2(struct event_set *set, struct event *event, unsigned milliseconds) {
    for (uint64_t end = sim_now() + milliseconds * MS;; sim_sleep(5 * MS)) {
        result r = TIMEOUT;
        sim_lock();
        for (unsigned gpu = 0; gpu < sim->gpu_count && r != OK; gpu++) {
            device d = &sim->gpus[gpu];
            if (set->watched[gpu] && set->seen[gpu] < d->xid_count)
                *event = (struct event){d, XID_EVENT, d->xids[set->seen[gpu]++ % SIM_XIDS], ~0u, ~0u}, r = OK;
            else if (set->watched[gpu] && d->lost)
                r = GPU_IS_LOST;
        }
        sim_unlock();
        if (r != TIMEOUT || sim_now() >= end)
            return r;
    }
}

#ifndef SPARSE
struct memory_v2 {
    uint32_t version;
    uint64_t total, reserved, free, used;
};

struct utilization_sample {
    uint32_t pid;
    uint64_t microseconds;
    uint32_t sm, memory, encoder, decoder;
};

EXPORT result nvmlDeviceGetMemoryInfo_v2(device d, struct memory_v2 *m) {
    if (m->version != (sizeof *m | 2 << 24))
        return ARGUMENT_VERSION_MISMATCH;
    result r = memory(d, &m->used);
    m->total = d->total, m->reserved = d->reserved, m->free = d->total - d->reserved - m->used;
    return r;
}

EXPORT result nvmlDeviceGetMPSComputeRunningProcesses_v3(device d, unsigned *count, struct process_info *infos) {
    return (void)infos, give(d, count, 0);
}

EXPORT result nvmlDeviceGetNvLinkRemoteDeviceType(device d, unsigned link, unsigned *type) {
    return (void)link, give(d, type, d->switch_links ? 2 : 0);
}

// One sample for each process that was busy in the windows since the given time: its mean over them.
EXPORT result nvmlDeviceGetProcessUtilization(device d, struct utilization_sample *samples, unsigned *count,
                                              uint64_t since) {
    result r = enter(d);
    if (r != OK || d->mig)
        return r != OK ? r : NOT_SUPPORTED;
    uint64_t sums[SIM_PROCESSES] = {0}, oldest = UINT64_MAX, newest = 0;
    unsigned found = 0;
    sim_lock();
    for (struct sim_sample *s = d->samples; s < d->samples + SIM_SAMPLES; s++) {
        if (s->microseconds <= since)
            continue;
        sums[s->process] += s->percent;
        oldest = s->microseconds < oldest ? s->microseconds : oldest;
        newest = s->microseconds > newest ? s->microseconds : newest;
    }
    uint64_t windows = 1 + ((newest - oldest) * 6 + 500000) / 1000000;
    for (int process = 0; process < SIM_PROCESSES; process++) {
        pid_t pid = sums[process] ? sim_pid(process) : 0;
        uint32_t percent = (uint32_t)((sums[process] + windows / 2) / windows);
        if (pid > 0 && found++ < *count && samples)
            samples[found - 1] = (struct utilization_sample){(uint32_t)pid, newest, percent, percent / 2, 0, 0};
    }
    sim_unlock();
    r = found == 0 ? NOT_FOUND : found > *count || !samples ? INSUFFICIENT_SIZE : OK;
    *count = found;
    return r;
}
#endif

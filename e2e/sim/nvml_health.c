// NVML: events, ECC errors and the driver's verdict on a GPU.
#include "nvml.h"

#include <stdlib.h>

struct event_set {
    uint64_t types[SIM_GPUS], seen[SIM_GPUS];
};

struct event {
    device device;
    uint64_t type, data;
    uint32_t gpu_instance, compute_instance;
};

#ifdef SPARSE
#define EVENTS (XID_EVENT | DOUBLE_BIT_EVENT)
#else
#define EVENTS (XID_EVENT | DOUBLE_BIT_EVENT | VERDICT_EVENT)
#endif

// watch counts an event set as a user of the GPU, as the driver does.
static void watch(unsigned gpu, int change) {
    static int self = -1;
    sim_lock();
    if (self >= 0 || (self = sim_join()) >= 0)
        sim->contexts[gpu][self].watches += (uint32_t)change;
    sim_unlock();
}

EXPORT result nvmlDeviceGetSupportedEventTypes(device d, uint64_t *types) { return *types = EVENTS, enter(d); }
EXPORT result nvmlEventSetCreate(struct event_set **set) { return *set = calloc(1, sizeof **set), OK; }

EXPORT result nvmlEventSetFree(struct event_set *set) {
    for (unsigned gpu = 0; gpu < SIM_GPUS; gpu++)
        if (set->types[gpu])
            watch(gpu, -1);
    return free(set), OK;
}

EXPORT result nvmlDeviceRegisterEvents(device d, uint64_t types, struct event_set *set) {
    result r = enter(d);
    if (r != OK || is_mig(d) || types & ~(uint64_t)EVENTS)
        return r != OK ? r : NOT_SUPPORTED;
    if (types && !set->types[number(d)])
        watch(number(d), 1), set->seen[number(d)] = gpu(d)->event_count;
    set->types[number(d)] |= types;
    return OK;
}

static result next_event(struct event_set *set, struct event *event) {
    result r = TIMEOUT;
    for (unsigned gpu = 0; gpu < sim->gpu_count; gpu++) {
        struct sim_gpu *g = &sim->gpus[gpu];
        while (set->types[gpu] && set->seen[gpu] < g->event_count) {
            struct sim_event e = g->events[set->seen[gpu]++ % SIM_EVENTS];
            if (e.type & set->types[gpu])
                return *event = (struct event){g, e.type, e.data, ~0u, ~0u}, OK;
        }
        r = set->types[gpu] && g->lost ? GPU_IS_LOST : r;
    }
    return r;
}

EXPORT result nvmlEventSetWait_v2(struct event_set *set, struct event *event, unsigned milliseconds) {
    for (uint64_t end = sim_now() + milliseconds * MS;; sim_sleep(5 * MS)) {
        sim_lock();
        result r = next_event(set, event);
        sim_unlock();
        if (r != TIMEOUT || sim_now() >= end)
            return r;
    }
}

// The counts since the last reset are kept; those of a lifetime are not.
EXPORT result nvmlDeviceGetTotalEccErrors(device d, unsigned uncorrected, unsigned lifetime, uint64_t *count) {
    return *count = uncorrected ? gpu(d)->uncorrected : 0, lifetime ? NOT_SUPPORTED : enter(d);
}

#ifndef SPARSE
EXPORT result nvmlDeviceGetRemappedRows(device d, unsigned *corrected, unsigned *uncorrected, unsigned *pending,
                                        unsigned *failed) {
    *corrected = *failed = 0, *uncorrected = gpu(d)->uncorrected, *pending = *uncorrected > 0;
    return gpu(d)->mig || gpu(d)->capability < 80 ? NOT_SUPPORTED : enter(d);
}

struct field {
    uint32_t id, scope;
    int64_t time, latency;
    uint32_t type, result;
    uint64_t value;
};

EXPORT result nvmlDeviceGetFieldValues(device d, int count, struct field *fields) {
    enum { RECOVERY_ACTION = 230, UNSIGNED_INT = 1 };
    for (struct field *f = fields; f < fields + count; f++)
        f->type = UNSIGNED_INT, f->value = gpu(d)->verdict, f->result = f->id == RECOVERY_ACTION ? OK : NOT_SUPPORTED;
    return enter(d);
}
#endif

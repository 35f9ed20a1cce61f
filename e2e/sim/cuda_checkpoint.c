// Checkpoints of other processes. No memory is copied: a context leaves the GPU's books, and comes back if there is
// room.
#include "cuda.h"

static int find(int pid) {
    for (int process = 0; process < SIM_PROCESSES; process++)
        if (sim->live[process] && sim_pid(process) == pid)
            for (unsigned gpu = 0; gpu < sim->gpu_count; gpu++)
                if (sim->contexts[gpu][process].open || sim->contexts[gpu][process].parked)
                    return process;
    return -1;
}

static result park(int process) {
    for (unsigned gpu = 0; gpu < sim->gpu_count; gpu++)
        if (sim->contexts[gpu][process].instance || sim->contexts[gpu][process].server)
            return NOT_SUPPORTED;
    for (unsigned gpu = 0; gpu < sim->gpu_count; gpu++) {
        struct sim_context *c = &sim->contexts[gpu][process];
        c->parked = c->open, c->parked_memory = c->memory;
        c->open = false, c->memory = 0, c->done = c->submitted;
    }
    return OK;
}

// A restore that runs out of memory ruins the process for good.
static result unpark(int process) {
    for (unsigned gpu = 0; gpu < sim->gpu_count; gpu++) {
        struct sim_gpu *g = &sim->gpus[gpu];
        if (sim->contexts[gpu][process].parked &&
            sim_used(gpu, 0) + sim->contexts[gpu][process].parked_memory > g->total - g->reserved)
            return sim->steps[process] = FAILED, OUT_OF_MEMORY;
    }
    for (unsigned gpu = 0; gpu < sim->gpu_count; gpu++) {
        struct sim_context *c = &sim->contexts[gpu][process];
        c->open = c->parked, c->memory += c->parked_memory, c->parked = false;
    }
    return OK;
}

static result step(int pid, enum sim_step from, enum sim_step to, result (*work)(int process)) {
    if (gpu_of(0, &(unsigned){0}) == NOT_INITIALIZED)
        return NOT_INITIALIZED;
    for (unsigned gpu = 0; work && gpu < sim->gpu_count; gpu++)
        while (__atomic_load_n(&sim->gpus[gpu].stalled, __ATOMIC_RELAXED))
            sim_sleep(10 * MS);
    sim_lock();
    sim_reap();
    int process = find(pid);
    result r = process < 0                     ? NOT_INITIALIZED
               : sim->steps[process] == FAILED ? OPERATING_SYSTEM
               : sim->steps[process] != from   ? ILLEGAL_STATE
                                               : OK;
    if (r == OK && (!work || (r = work(process)) == OK))
        sim->steps[process] = to;
    sim_unlock();
    return r;
}

EXPORT result cuCheckpointProcessLock(int pid, void *options) {
    return (void)options, step(pid, RUNNING, LOCKED, NULL);
}
EXPORT result cuCheckpointProcessCheckpoint(int pid, void *options) {
    return (void)options, step(pid, LOCKED, CHECKPOINTED, park);
}
EXPORT result cuCheckpointProcessRestore(int pid, void *options) {
    return (void)options, step(pid, CHECKPOINTED, LOCKED, unpark);
}
EXPORT result cuCheckpointProcessUnlock(int pid, void *options) {
    return (void)options, step(pid, LOCKED, RUNNING, NULL);
}

EXPORT result cuCheckpointProcessGetState(int pid, enum sim_step *state) {
    if (gpu_of(0, &(unsigned){0}) == NOT_INITIALIZED)
        return NOT_INITIALIZED;
    sim_lock();
    int process = find(pid);
    *state = process < 0 ? RUNNING : sim->steps[process];
    sim_unlock();
    return process < 0 ? NOT_INITIALIZED : OK;
}

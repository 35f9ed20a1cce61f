// MIG: the profiles of each model, and the rules for making instances. Everything here needs the lock.
#pragma once

#include "state.h"

enum { NO_MIG, A100_40GB, A100_80GB, H100_80GB, A30 };

// A profile is asked for by its index, and made by its id.
struct sim_profile {
    uint32_t index, id, slices, most;
    uint32_t starts, size; // a bit for each memory slice at which it may start, and how many it takes
    uint32_t mib, multiprocessors;
    const char *name;
};

// These return NULL for a profile that the GPU lacks.
const struct sim_profile *sim_profile(const struct sim_gpu *, unsigned index);
const struct sim_profile *sim_profile_by_id(const struct sim_gpu *, unsigned id);
const struct sim_profile *sim_profile_by_name(const struct sim_gpu *, const char *name);

// sim_make_instance returns NULL if there is no room there.
struct sim_instance *sim_make_instance(struct sim_gpu *, const struct sim_profile *, unsigned start);
// sim_make_compute returns NULL if the instance has too few slices left.
uint32_t *sim_make_compute(const struct sim_gpu *, struct sim_instance *, unsigned slices);

void sim_instance_uuid(const struct sim_gpu *, unsigned instance, unsigned compute, char uuid[48]);
// sim_cap returns the minor of the capability to use a GPU instance or, for compute >= 0, a compute instance in it.
unsigned sim_cap(const struct sim_gpu *, unsigned instance, int compute);
// sim_may_use reports whether the caller has those two nodes, or the one that manages MIG.
bool sim_may_use(const struct sim_gpu *, unsigned instance, unsigned compute);
bool sim_may_manage(void);

#include "mig.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

// From the listings of nvidia-smi mig -lgip and -lgipp. Memory sizes vary a little with the driver.
static const struct sim_profile tables[][7] = {
    [A100_40GB] = {{0, 19, 1, 7, 0x7f, 1, 4864, 14, "1g.5gb"},
                   {7, 20, 1, 1, 0x7f, 1, 4864, 14, "1g.5gb+me"},
                   {9, 15, 1, 4, 0x55, 2, 9856, 14, "1g.10gb"},
                   {1, 14, 2, 3, 0x15, 2, 9856, 28, "2g.10gb"},
                   {2, 9, 3, 2, 0x11, 4, 19968, 42, "3g.20gb"},
                   {3, 5, 4, 1, 0x01, 4, 19968, 56, "4g.20gb"},
                   {4, 0, 7, 1, 0x01, 8, 40192, 98, "7g.40gb"}},
    [A100_80GB] = {{0, 19, 1, 7, 0x7f, 1, 9728, 14, "1g.10gb"},
                   {7, 20, 1, 1, 0x7f, 1, 9728, 14, "1g.10gb+me"},
                   {9, 15, 1, 4, 0x55, 2, 19968, 14, "1g.20gb"},
                   {1, 14, 2, 3, 0x15, 2, 19968, 28, "2g.20gb"},
                   {2, 9, 3, 2, 0x11, 4, 40192, 42, "3g.40gb"},
                   {3, 5, 4, 1, 0x01, 4, 40192, 56, "4g.40gb"},
                   {4, 0, 7, 1, 0x01, 8, 80896, 98, "7g.80gb"}},
    [H100_80GB] = {{0, 19, 1, 7, 0x7f, 1, 9984, 16, "1g.10gb"},
                   {7, 20, 1, 1, 0x7f, 1, 9984, 16, "1g.10gb+me"},
                   {9, 15, 1, 4, 0x55, 2, 20096, 26, "1g.20gb"},
                   {1, 14, 2, 3, 0x15, 2, 20096, 32, "2g.20gb"},
                   {2, 9, 3, 2, 0x11, 4, 40448, 60, "3g.40gb"},
                   {3, 5, 4, 1, 0x01, 4, 40448, 64, "4g.40gb"},
                   {4, 0, 7, 1, 0x01, 8, 81152, 132, "7g.80gb"}},
    [A30] = {{0, 14, 1, 4, 0x0f, 1, 5952, 14, "1g.6gb"},
             {7, 21, 1, 1, 0x0f, 1, 5952, 14, "1g.6gb+me"},
             {1, 5, 2, 2, 0x05, 2, 11968, 28, "2g.12gb"},
             {8, 6, 2, 1, 0x05, 2, 11968, 28, "2g.12gb+me"},
             {3, 0, 4, 1, 0x01, 4, 24000, 56, "4g.24gb"}},
};

#define FIND(gpu, condition)                                                                                           \
    for (const struct sim_profile *p = tables[(gpu)->mig_table]; p < tables[(gpu)->mig_table] + 7 && p->name; p++)     \
        if (condition)                                                                                                 \
            return p;                                                                                                  \
    return NULL

const struct sim_profile *sim_profile(const struct sim_gpu *g, unsigned index) { FIND(g, p->index == index); }
const struct sim_profile *sim_profile_by_id(const struct sim_gpu *g, unsigned id) { FIND(g, p->id == id); }

const struct sim_profile *sim_profile_by_name(const struct sim_gpu *g, const char *name) {
    FIND(g, strcmp(p->name, name) == 0);
}

static bool has_media(const struct sim_profile *p) { return strchr(p->name, '+'); }

struct sim_instance *sim_make_instance(struct sim_gpu *g, const struct sim_profile *p, unsigned start) {
    unsigned alike = 0;
    for (struct sim_instance *i = g->instances; i < g->instances + SIM_INSTANCES; i++) {
        const struct sim_profile *theirs = sim_profile(g, i->profile);
        if (i->exists && start < i->start + theirs->size && i->start < start + p->size)
            return NULL;
        alike += i->exists && (theirs == p || (has_media(theirs) && has_media(p)));
    }
    if (alike >= p->most)
        return NULL;
    // Ids are handed out by size and not by place, so that one id is not always the same instance.
    unsigned id = p->id == 0 ? 0 : p->size == 4 ? 1 : p->size == 2 ? 3 : 7;
    while (g->instances[id].exists)
        id++;
    g->instances[id] = (struct sim_instance){.exists = true, .profile = p->index, .start = start};
    return &g->instances[id];
}

uint32_t *sim_make_compute(const struct sim_gpu *g, struct sim_instance *i, unsigned slices) {
    uint32_t taken = slices, *free = NULL;
    for (int id = SIM_COMPUTES - 1; id >= 0; id--)
        taken += i->computes[id], free = i->computes[id] ? free : &i->computes[id];
    return taken > sim_profile(g, i->profile)->slices ? NULL : (*free = slices, free);
}

void sim_instance_uuid(const struct sim_gpu *g, unsigned instance, unsigned compute, char uuid[48]) {
    snprintf(uuid, 48, "MIG-%.8s-5151-5000-8000-%010x%02x", g->uuid + 4, instance & 0xff, compute & 0xff);
}

unsigned sim_cap(const struct sim_gpu *g, unsigned instance, int compute) {
    return 3 + (g->minor * SIM_INSTANCES + instance) * (1 + SIM_COMPUTES) + (unsigned)(1 + compute);
}

static bool has_cap(unsigned minor) { return access(sim_path("/dev/nvidia-caps/nvidia-cap%u", minor), R_OK) == 0; }

bool sim_may_manage(void) { return has_cap(1); }

bool sim_may_use(const struct sim_gpu *g, unsigned instance, unsigned compute) {
    return sim_may_manage() || (has_cap(sim_cap(g, instance, -1)) && has_cap(sim_cap(g, instance, (int)compute)));
}

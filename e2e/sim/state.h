// The simulated driver's books: one file per node, mapped by every process that uses a GPU.
//
// The file stands where nvidia-persistenced keeps its socket, which nvcdi mounts into every
// container. A process holds a POSIX lock on one byte of it for as long as it lives. The kernel
// drops that lock at any kind of exit, and reports its owner in the asker's PID namespace.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define SIM_STATE_PATH "/run/nvidia-persistenced/socket"
#define SIM_LIB_DIR "/usr/lib64"
#define SIM_MAGIC 0x316d6973u
#define MIB (UINT64_C(1) << 20)
#define MS UINT64_C(1000000)
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define EXPORT __attribute__((visibility("default")))

enum { SIM_GPUS = 16, SIM_PROCESSES = 256, SIM_SAMPLES = 256, SIM_XIDS = 32 };

// One process's context on one GPU. Work is counted in nanoseconds of the whole GPU.
struct sim_context {
    bool open;
    uint64_t memory;
    uint64_t submitted, done;
    uint64_t done_at_window; // what was done when the utilisation window began
};

struct sim_sample {
    uint64_t microseconds;
    uint32_t process, percent;
};

struct sim_gpu {
    char uuid[48], name[64];
    uint32_t minor, bus, numa, multiprocessors;
    uint32_t switch_links, bridge_links; // NVLinks to a switch, and to the GPU two places on
    uint64_t total, reserved;            // a total of 0 is unified memory
    bool lost, hung, mig;
    uint32_t xids[SIM_XIDS];
    uint64_t xid_count;

    uint64_t clock, window; // how far work has been run, and when the window began
    uint32_t percent;       // utilisation in the last window
    struct sim_sample samples[SIM_SAMPLES];
    uint64_t sample_count;
};

struct sim_state {
    uint32_t magic, gpu_count;
    char files_version[32], module_version[32]; // the second is empty while the module is not loaded
    uint64_t reaped;
    struct sim_gpu gpus[SIM_GPUS];
    bool live[SIM_PROCESSES];
    struct sim_context contexts[SIM_GPUS][SIM_PROCESSES];
};

extern struct sim_state *sim;

// sim_attach maps the state under root or, for NULL, under the root that this library was loaded from.
bool sim_attach(const char *root);
// sim_visible fills gpus with those whose device nodes are under that root, and returns their number.
unsigned sim_visible(unsigned gpus[SIM_GPUS]);

// sim_lock excludes all other threads and processes, and brings the books up to the present.
void sim_lock(void);
void sim_unlock(void);

// The rest, but for the clock, needs the lock.
int sim_join(void);         // takes a process slot; -1 if there is none
void sim_reap(void);        // frees the slots of dead processes
pid_t sim_pid(int process); // 0 if it is outside the caller's PID namespace, -1 if it is dead
uint64_t sim_used(unsigned gpu);
void sim_run(unsigned gpu, uint64_t now);

uint64_t sim_now(void);
void sim_sleep(uint64_t nanoseconds);

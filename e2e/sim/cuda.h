// What the parts of the simulated libcuda.so.1 share. No kernel runs and no memory is behind a pointer.
#pragma once

#include "state.h"

typedef enum {
    OK = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NOT_INITIALIZED = 3,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201,
    NOT_READY = 600,
    UNKNOWN = 999,
} result;

struct context {
    int device;   // the ordinal, among the visible GPUs
    unsigned gpu; // the place in the books
    int retained;
    struct allocation *allocations;
};

// The calling thread's context, or NULL.
struct context *current(void);
// This process's entry in the books of a GPU.
struct sim_context *books(unsigned gpu);
// Returns the GPU behind an ordinal.
result gpu_of(int device, unsigned *gpu);

// take and give_back move memory between the GPU and this process.
result take(unsigned gpu, uint64_t bytes);
void give_back(unsigned gpu, uint64_t bytes);
void free_all(struct context *);

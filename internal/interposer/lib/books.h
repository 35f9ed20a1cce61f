// The container's books: how much of each cap all of its processes hold.
#pragma once

#include "format.h"

#include <stdbool.h>

#define EXPORT __attribute__((visibility("default")))
#define MIB (INT64_C(1) << 20)
#define MS INT64_C(1000000)

// HEADROOM of each cap is kept for what the driver takes unasked, as when it loads a kernel.
#define HEADROOM (64 * MIB)

// A GPU is a place in the limits. Memory elsewhere, the host's included, is not counted.
enum { NO_GPU = -1 };

struct charge {
    int gpu;
    int64_t bytes, loose, contexts;
};

// Neither is ever NULL. Without the files, nothing is limited.
extern const struct limits *limits;
extern struct usage *usage;

// books_open maps the files that lie beside the library which holds that function.
void books_open(const void *function);
int books_gpu(const uint8_t uuid[16]);

// books_take adds a charge if the cap has room for it. books_add does so regardless, and books_refund undoes either.
bool books_take(struct charge);
void books_add(struct charge);
void books_refund(struct charge);
// books_done notes that the driver has now done what a charge was taken for.
void books_done(struct charge);

// books_used returns what the container holds, as exactly as can be known.
int64_t books_used(int gpu);
bool books_over(int gpu);

bool daemon_present(void);
int64_t now(void);
void sleep_until(int64_t);

static inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t clamp(int64_t value, int64_t low, int64_t high) { return value < low ? low : least(value, high); }

// A context's size is known only to NVML. It is charged as an allowance at first, and corrected once the daemon has
// measured the container at a time when nothing was being allocated or freed.
#include "slots.h"

#include <pthread.h>
#include <string.h>

#define ALLOWANCE (512 * MIB)
// A process whose context has not been measured waits for that, for a while, before it comes this close to the cap.
#define DOUBT (1024 * MIB)
#define PATIENCE (2500 * MS)

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static int64_t unmeasured_since[MAX_GPUS]; // when this process made a context, or 0

static void after_fork(void) {
    mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    memset(unmeasured_since, 0, sizeof unmeasured_since);
    slots_forget();
}

__attribute__((constructor)) static void start(void) { pthread_atfork(NULL, NULL, after_fork); }

static int64_t used(int gpu) {
    struct charge total = slots_total(gpu);
    return total.bytes +
           clamp(total.contexts * ALLOWANCE + clamp(usage->gpus[gpu].correction, -NO_CAP, NO_CAP), 0, NO_CAP);
}

static int64_t room(int gpu) { return limits->gpus[gpu].cap - HEADROOM - used(gpu); }

static void correct(int gpu) {
    const struct limit *l = &limits->gpus[gpu];
    struct account *a = &usage->gpus[gpu];
    int64_t at = l->measured_at, measured = l->measured;
    if (at == a->corrected_at || at <= a->changed_at || at != l->measured_at)
        return;
    slots_reap();
    struct charge total = slots_total(gpu);
    if (at <= a->changed_at)
        return;
    // Loose memory may or may not be in the figure, so that only bounds the answer. 0 means that NVML saw no process.
    int64_t low = measured - total.bytes - total.contexts * ALLOWANCE;
    if (measured > 0 || total.contexts == 0)
        a->correction = clamp(a->correction, low, low + total.loose);
    a->corrected_at = at;
}

static void await_measurement(int gpu) {
    for (int64_t since; (since = unmeasured_since[gpu]); correct(gpu)) {
        if (usage->gpus[gpu].corrected_at > since || now() > since + PATIENCE || !daemon_present()) {
            unmeasured_since[gpu] = 0;
            return;
        }
        pthread_mutex_unlock(&mutex);
        sleep_until(now() + 5 * MS);
        pthread_mutex_lock(&mutex);
    }
}

static struct charge negated(struct charge c) { return (struct charge){c.gpu, -c.bytes, -c.loose, -c.contexts}; }
static int64_t cost(struct charge c) { return c.bytes + c.contexts * ALLOWANCE; }

// Each process adds its charge and then looks again, so two cannot both take the last room. Both may back off.
static bool try_to_take(struct charge c) {
    if (room(c.gpu) < cost(c))
        return false;
    slots_add(c);
    if (room(c.gpu) >= 0)
        return true;
    slots_add(negated(c));
    return false;
}

bool books_take(struct charge c) {
    pthread_mutex_lock(&mutex);
    correct(c.gpu);
    if (unmeasured_since[c.gpu] && room(c.gpu) - cost(c) < DOUBT)
        await_measurement(c.gpu);
    bool taken = try_to_take(c);
    if (!taken) {
        slots_gate();
        slots_reap();
        taken = try_to_take(c);
        slots_ungate();
    }
    pthread_mutex_unlock(&mutex);
    return taken;
}

void books_add(struct charge c) {
    pthread_mutex_lock(&mutex);
    slots_add(c);
    pthread_mutex_unlock(&mutex);
}

void books_refund(struct charge c) { books_add(negated(c)); }

void books_done(struct charge c) {
    int64_t time = now();
    atomic_store_explicit(&usage->gpus[c.gpu].changed_at, time, memory_order_relaxed);
    if (c.contexts > 0) {
        pthread_mutex_lock(&mutex);
        unmeasured_since[c.gpu] = time;
        pthread_mutex_unlock(&mutex);
    }
}

int64_t books_used(int gpu) {
    pthread_mutex_lock(&mutex);
    slots_reap();
    correct(gpu);
    await_measurement(gpu);
    int64_t bytes = used(gpu);
    pthread_mutex_unlock(&mutex);
    return bytes;
}

bool books_over(int gpu) {
    pthread_mutex_lock(&mutex);
    bool over = room(gpu) < -HEADROOM;
    pthread_mutex_unlock(&mutex);
    return over && books_used(gpu) > limits->gpus[gpu].cap;
}

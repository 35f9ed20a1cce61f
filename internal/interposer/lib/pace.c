// Launches are asynchronous, so all that a process can do about its share is to pause. It works for about a period,
// waits for that work to end, and sleeps for long enough to keep to the duty that the daemon has set.
#include "interposer.h"

#include <pthread.h>

#define PERIOD (50 * MS)
#define LONGEST_WAIT (1000 * MS) // queued work can depend on a launch that is being held up
#define LONGEST_SLEEP (2000 * MS)
#define IDLE (3000 * MS)

// The mutex is held while sleeping, so that the process's other threads pause too.
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static int64_t woke, last_launch, launches;
static int64_t batch = 1; // the launches that are thought to fill a period

static void after_fork(void) { mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER; }

__attribute__((constructor)) static void start(void) { pthread_atfork(NULL, NULL, after_fork); }

// Only the stream at hand is known to be alive and not under capture. The daemon makes up for work on others.
static void drain(CUstream s) {
    CUstreamCaptureMode mode = relax();
    for (int64_t end = now() + LONGEST_WAIT; real.cuStreamQuery(s) == CUDA_ERROR_NOT_READY && now() < end;)
        sleep_until(now() + MS / 5);
    unrelax(mode);
}

void throttle(CUstream s) {
    if (!daemon_present() || capturing(s))
        return;
    pthread_mutex_lock(&mutex);
    int64_t time = now();
    if (time - last_launch > IDLE)
        woke = time, launches = 0, batch = 1;
    if (launches >= batch || time - woke >= PERIOD) {
        drain(s);
        int64_t duty = clamp(limits->duty, 1, FULL_DUTY), worked = clamp(now() - woke, 1, 10 * LONGEST_SLEEP);
        int64_t pause = least(worked * (FULL_DUTY - duty) / duty, LONGEST_SLEEP);
        sleep_until(now() + pause);
        usage->throttled += (uint64_t)pause;
        batch = clamp(launches * PERIOD / worked, 1, 2 * batch);
        woke = time = now(), launches = 0;
    }
    last_launch = time, launches++;
    pthread_mutex_unlock(&mutex);
}

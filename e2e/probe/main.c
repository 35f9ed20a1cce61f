#include "probe.h"

#include <dlfcn.h>
#include <err.h>
#include <string.h>

static struct {
    const char *name;
    void (*run)(void);
} checks[64];
static unsigned check_count;

void enlist(const char *name, void (*check)(void)) {
    checks[check_count].name = name, checks[check_count++].run = check;
}

void expect(long long got, long long want, const char *what, const char *file, int line) {
    if (got != want)
        errx(1, "%s:%d: %s is %lld, want %lld", file, line, what, got, want);
}

CUcontext enter(CUdevice device) {
    CUcontext context;
    WORKS(cuInit(0));
    WORKS(cuDevicePrimaryCtxRetain(&context, device));
    WORKS(cuCtxSetCurrent(context));
    return context;
}

size_t free_memory(void) {
    size_t free, total;
    WORKS(cuMemGetInfo_v2(&free, &total));
    return free;
}

void *own(const char *name) { return dlsym(dlopen("libcuda-driver.so", RTLD_LAZY | RTLD_NOLOAD), name); }

CUresult launch(CUstream s, uint64_t nanoseconds) {
    return cuLaunchKernel(&check_count, 1, 1, 1, 1, 1, 1, 0, s, (void *[]){&nanoseconds}, NULL);
}

int main(int argc, char **argv) {
    for (unsigned i = 0; i < check_count && argc == 2; i++)
        if (strcmp(checks[i].name, argv[1]) == 0)
            return checks[i].run(), 0;
    errx(2, "usage: probe CHECK");
}

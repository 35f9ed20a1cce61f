// gpusim lays out a simulated driver root, prints its books, and injects faults.
#include "state.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

static const char usage[] = //
    "usage: gpusim [--root DIR] COMMAND     (the root may also be given as $GPUSIM_ROOT)\n"
    "  init GPUS [--sparse]   lay out a driver root, such as: init 2xh100-80gb,t4\n"
    "                         models: h100-80gb a100-80gb a30 t4 a2000 rtx6000 gb10\n"
    "                         --sparse installs an NVML that lacks optional symbols\n"
    "  status                 print each GPU and its processes as JSON\n"
    "  xid --gpu N XID        raise an XID; 79 also loses the GPU\n"
    "  lose --gpu N           make every call on the GPU answer \"GPU is lost\"\n"
    "  hang --gpu N           make every NVML call on the GPU block\n"
    "  mig --gpu N            put the GPU in MIG mode, with no instances\n"
    "  reset --gpu N          undo lose, hang and mig\n"
    "  unload | load          take the kernel module away, or load the installed version\n"
    "  upgrade VERSION        install other libraries; NVML fails until the next load\n";

static const struct model {
    const char *key, *name;
    uint64_t total_mib, reserved_mib;
    uint32_t multiprocessors, switch_links, bridge_links;
} models[] = {
    {"h100-80gb", "NVIDIA H100 80GB HBM3", 81559, 551, 132, 18, 0},
    {"a100-80gb", "NVIDIA A100-SXM4-80GB", 81920, 880, 108, 12, 0},
    {"a30", "NVIDIA A30", 24576, 416, 56, 0, 4},
    {"t4", "Tesla T4", 16384, 450, 40, 0, 0},
    {"a2000", "NVIDIA RTX A2000 12GB", 12288, 260, 26, 0, 0},
    {"rtx6000", "NVIDIA RTX PRO 6000 Blackwell Server Edition", 97887, 636, 188, 0, 0},
    {"gb10", "NVIDIA GB10", 0, 0, 48, 0, 0},
};

static const char *root;

// under returns a path under the root, and makes its directories. The next call overwrites it.
__attribute__((format(printf, 1, 2))) static char *under(const char *format, ...) {
    static char path[PATH_MAX];
    va_list args;
    va_start(args, format);
    int at = snprintf(path, sizeof path / 2, "%s", root);
    vsnprintf(path + at, sizeof path / 2, format, args);
    va_end(args);
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = 0;
        if (mkdir(path, 0755) < 0 && errno != EEXIST)
            err(1, "%s", path);
    }
    return path;
}

static int create(const char *path, mode_t mode) {
    unlink(path);
    int fd = open(path, O_WRONLY | O_CREAT, mode);
    if (fd < 0 || fchmod(fd, mode) < 0)
        err(1, "%s", path);
    return fd;
}

// install copies a library from beside this program, as a driver package would.
static void install(const char *source, const char *name, const char *version) {
    char self[PATH_MAX / 2] = "", path[PATH_MAX];
    if (readlink("/proc/self/exe", self, sizeof self - 1) < 0)
        err(1, "/proc/self/exe");
    snprintf(path, sizeof path, "%s/%s", dirname(self), source);
    unlink(under(SIM_LIB_DIR "/%s.%s", name, sim->files_version));
    int from = open(path, O_RDONLY), to = create(under(SIM_LIB_DIR "/%s.%s", name, version), 0755);
    if (from < 0 || sendfile(to, from, NULL, INT_MAX) < 0)
        err(1, "%s", path);
    snprintf(path, sizeof path, "%s.%s", name, version);
    unlink(under(SIM_LIB_DIR "/%s.1", name));
    if (symlink(path, under(SIM_LIB_DIR "/%s.1", name)) < 0)
        err(1, "%s", path);
}

static void install_driver(const char *version, bool sparse) {
    install("libcuda.so", "libcuda.so", version);
    install(sparse ? "libnvidia-ml-sparse.so" : "libnvidia-ml.so", "libnvidia-ml.so", version);
    snprintf(sim->files_version, sizeof sim->files_version, "%s", version);
}

// Nothing opens the nodes. They get the numbers of /dev/null or, without root, 0:0, which anyone may make.
static void make_node(const char *path) {
    unlink(path);
    if ((mknod(path, S_IFCHR | 0666, makedev(1, 3)) < 0 && mknod(path, S_IFCHR | 0666, 0) < 0) || chmod(path, 0666) < 0)
        err(1, "%s (without root this needs Linux 5.8, and not overlayfs)", path);
}

static void add_gpus(char *description) {
    for (char *group = strtok(description, ","); group; group = strtok(NULL, ",")) {
        char *key;
        unsigned long count = strtoul(group, &key, 10);
        if (key == group)
            count = 1;
        else if (*key == 'x')
            key++;
        const struct model *m = models;
        while (m < models + COUNT(models) && strcmp(m->key, key))
            m++;
        if (m == models + COUNT(models) || count > SIM_GPUS - sim->gpu_count)
            errx(2, "%s: want a known model, and at most %d GPUs\n%s", group, SIM_GPUS, usage);
        while (count--) {
            struct sim_gpu *g = &sim->gpus[sim->gpu_count++];
            *g = (struct sim_gpu){.total = m->total_mib * MIB, .reserved = m->reserved_mib * MIB};
            g->multiprocessors = m->multiprocessors, g->switch_links = m->switch_links,
            g->bridge_links = m->bridge_links;
            snprintf(g->name, sizeof g->name, "%s", m->name);
        }
    }
}

static void init(char *description, bool sparse) {
    if (ftruncate(create(under(SIM_STATE_PATH), 0666), sizeof *sim) < 0 || !sim_attach(root))
        err(1, "%s", under(SIM_STATE_PATH));
    add_gpus(description);
    // UUIDs follow from the host name, so that they differ between nodes and survive a reboot.
    char host[HOST_NAME_MAX + 1] = "";
    uint32_t seed = 2166136261u;
    gethostname(host, sizeof host - 1);
    for (char *c = host; *c; c++)
        seed = (seed ^ (uint8_t)*c) * 16777619u;
    for (unsigned i = 0; i < sim->gpu_count; i++) {
        struct sim_gpu *g = &sim->gpus[i];
        g->minor = sim->gpu_count - 1 - i; // on real nodes too the minor is not the index
        g->bus = 0x1a + 0xc * i, g->numa = 2 * i / sim->gpu_count;
        g->clock = g->window = sim_now();
        snprintf(g->uuid, sizeof g->uuid, "GPU-%08x-5151-4000-8000-%012x", (seed + i) * 2654435761u, i);
        make_node(under("/dev/nvidia%u", g->minor));
        dprintf(create(under("/sys/bus/pci/devices/0000:%02x:00.0/numa_node", g->bus), 0444), "%u\n", g->numa);
    }
    const char *control[] = {"nvidiactl", "nvidia-uvm", "nvidia-uvm-tools", "nvidia-modeset"};
    for (size_t i = 0; i < COUNT(control); i++)
        make_node(under("/dev/%s", control[i]));
    install_driver("580.95.05", sparse);
    memcpy(sim->module_version, sim->files_version, sizeof sim->module_version);
    sim->magic = SIM_MAGIC;
}

static void status(void) {
    sim_reap();
    for (unsigned i = 0; i < sim->gpu_count; i++) {
        struct sim_gpu *g = &sim->gpus[i];
        printf("%s{\"index\": %u, \"minor\": %u, \"uuid\": \"%s\", \"usable\": %" PRIu64 ", \"used\": %" PRIu64
               ", \"processes\": [",
               i ? ",\n " : "[", i, g->minor, g->uuid, g->total - g->reserved, sim_used(i));
        for (int process = 0, n = 0; process < SIM_PROCESSES; process++) {
            struct sim_context *c = &sim->contexts[i][process];
            if (c->open)
                printf("%s\n  {\"pid\": %d, \"memory\": %" PRIu64 ", \"busy\": %" PRIu64 "}", n++ ? "," : "",
                       sim_pid(process), c->memory, c->done);
        }
        printf("]}");
    }
    printf("]\n");
}

// fault applies a command that takes --gpu, and returns whether it was one.
static bool fault(struct sim_gpu *g, const char *command, const char *argument) {
    if (strcmp(command, "xid") == 0 && argument && atoi(argument) > 0) {
        g->xids[g->xid_count++ % SIM_XIDS] = (uint32_t)atoi(argument);
        g->lost |= atoi(argument) == 79;
    } else if (strcmp(command, "lose") == 0) {
        g->lost = true;
    } else if (strcmp(command, "hang") == 0) {
        g->hung = true;
    } else if (strcmp(command, "mig") == 0) {
        g->mig = true;
    } else if (strcmp(command, "reset") == 0) {
        g->lost = g->hung = g->mig = false;
    } else {
        return false;
    }
    return true;
}

int main(int argc, char **argv) {
    static const struct option options[] = {{"root", required_argument, NULL, 'r'},
                                            {"gpu", required_argument, NULL, 'g'},
                                            {"sparse", no_argument, NULL, 's'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    const char *gpu = NULL;
    bool sparse = false;
    root = getenv("GPUSIM_ROOT");
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        switch (option) {
        case 'r': root = optarg; break;
        case 'g': gpu = optarg; break;
        case 's': sparse = true; break;
        default: return fputs(usage, option == 'h' ? stdout : stderr), option == 'h' ? 0 : 2;
        }
    }
    if (!root || !*root || strlen(root) >= PATH_MAX / 2 || optind == argc)
        return fputs(usage, stderr), 2;
    char *command = argv[optind], *argument = argv[optind + 1];
    if (strcmp(command, "init") == 0 && argument)
        return init(argument, sparse), 0;

    if (!sim_attach(root) || sim->magic != SIM_MAGIC)
        errx(1, "no simulated driver under %s; run gpusim init", root);
    sim_lock(); // until exit
    if (gpu) {
        char *end;
        unsigned long index = strtoul(gpu, &end, 10);
        if (end == gpu || *end || index >= sim->gpu_count)
            errx(2, "--gpu %s: this node has GPUs 0 to %u", gpu, sim->gpu_count - 1);
        return fault(&sim->gpus[index], command, argument) ? 0 : (fputs(usage, stderr), 2);
    }
    if (strcmp(command, "status") == 0)
        status();
    else if (strcmp(command, "unload") == 0)
        sim->module_version[0] = 0;
    else if (strcmp(command, "load") == 0)
        memcpy(sim->module_version, sim->files_version, sizeof sim->module_version);
    else if (strcmp(command, "upgrade") == 0 && argument)
        install_driver(argument, sparse);
    else
        return fputs(usage, stderr), 2;
    return 0;
}

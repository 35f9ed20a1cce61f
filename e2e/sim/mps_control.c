// nvidia-cuda-mps-control. With -f it is the control daemon and, from its first client on, the server too.
// Without, it passes a command from standard input to that daemon. -DSPARSE leaves out -multiuser-server.
// $GPUSIM_SHM stands for /dev/shm where there is no container to mount one.
#include "mps.h"
#include "state.h"

#include <err.h>
#include <limits.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>

#define SERVER_BYTES (50 * MIB)

static int self = -1; // the server's slot
static uid_t user;
static bool multiuser;
static char segment[PATH_MAX];

static bool is_client(struct sim_context *c) { return self >= 0 && c->server == 1 + (uint32_t)self; }

static bool has_clients(void) {
    for (unsigned gpu = 0; gpu < sim->gpu_count; gpu++)
        for (int process = 0; process < SIM_PROCESSES; process++)
            if (is_client(&sim->contexts[gpu][process]))
                return true;
    return false;
}

static void start_server(void) {
    const char *gpus = getenv("CUDA_VISIBLE_DEVICES");
    snprintf(segment, sizeof segment, "%s/" MPS_SEGMENT, getenv("GPUSIM_SHM") ?: "/dev/shm", getpid());
    if (close(creat(segment, 0644)) < 0 || (self = sim_join()) < 0)
        err(1, "%s", segment);
    for (unsigned gpu = 0; gpu < sim->gpu_count; gpu++)
        if (!gpus || strstr(gpus, sim->gpus[gpu].uuid))
            sim->contexts[gpu][self] = (struct sim_context){.open = true, .memory = SERVER_BYTES};
}

// A client of another user gets no answer while the server has clients. The real one's wait would end with them.
static bool admit(int fd) {
    struct ucred peer;
    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    if (!multiuser && peer.uid != user && has_clients())
        return false;
    if (self < 0)
        start_server();
    user = peer.uid;
    dprintf(fd, "%d %d\n", self, getpid());
    return true;
}

// visit lists the clients or, given a PID, terminates that one.
static void visit(int fd, int doomed) {
    bool found = false;
    for (int process = 0; process < SIM_PROCESSES; process++) {
        bool client = false;
        for (unsigned gpu = 0; gpu < sim->gpu_count; gpu++) {
            struct sim_context *c = &sim->contexts[gpu][process];
            client |= is_client(c);
            if (is_client(c) && sim_pid(process) == doomed) {
                sim->gpus[gpu].clients_terminated += !c->terminated;
                found = c->terminated = true, c->done = c->submitted;
            }
        }
        if (client && !doomed)
            dprintf(fd, "%d\n", sim_pid(process));
    }
    if (doomed)
        dprintf(fd, "%d\n", !found);
}

static void quit(int signal) { unlink(segment), _exit(signal ? 128 + signal : 0); }

// answer returns whether it is done with the connection.
static bool answer(int fd, const char *line) {
    int server = 0, pid = 0;
    if (strncmp(line, "client ", 7) == 0)
        return admit(fd);
    if (strncmp(line, "quit", 4) == 0)
        quit(0);
    else if (strncmp(line, "get_server_list", 15) == 0)
        dprintf(fd, self < 0 ? "" : "%d\n", getpid());
    else if (sscanf(line, "get_server_status %d", &server) == 1 && server == getpid())
        dprintf(fd, "ACTIVE\n");
    else if (sscanf(line, "get_client_list %d", &server) == 1 && server == getpid())
        visit(fd, 0);
    else if (sscanf(line, "terminate_client %d %d", &server, &pid) == 2 && server == getpid() && pid > 0)
        visit(fd, pid);
    else
        dprintf(fd, "Invalid command\n");
    return true;
}

static void serve(void) {
    int directory, listener = socket(AF_UNIX, SOCK_STREAM, 0);
    struct sockaddr_un address = mps_address(&directory);
    if (mps_connect() >= 0)
        errx(1, "An instance of this daemon is already running");
    unlink(address.sun_path);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) < 0 || chmod(address.sun_path, 0666) < 0 ||
        listen(listener, 64) < 0)
        err(1, "the pipe directory");
    signal(SIGPIPE, SIG_IGN);
    signal(SIGTERM, quit);
    for (int fd; (fd = accept(listener, NULL, NULL)) >= 0;) {
        char line[256] = "";
        bool done = read(fd, line, sizeof line - 1) <= 0;
        sim_lock();
        sim_reap();
        if (done || answer(fd, line))
            close(fd);
        sim_unlock();
    }
}

static int command(void) {
    char text[4096];
    int fd = mps_connect();
    if (fd < 0)
        return fputs("Cannot find MPS control daemon process\n", stderr), 1;
    dprintf(fd, "%s", fgets(text, sizeof text, stdin) ?: "\n");
    for (ssize_t length; (length = read(fd, text, sizeof text)) > 0;)
        fwrite(text, 1, (size_t)length, stdout);
    return 0;
}

int main(int argc, char **argv) {
    if (argc == 1)
        return command();
#ifndef SPARSE
    multiuser = argc == 3 && strcmp(argv[2], "-multiuser-server") == 0;
#endif
    if (argc != 2 + multiuser || strcmp(argv[1], "-f"))
        errx(1, "invalid option");
    char root[PATH_MAX] = "", *end;
    if (readlink("/proc/self/exe", root, sizeof root - 1) < 0 || !(end = strstr(root, "/usr/bin/")) ||
        !sim_attach((*end = 0, root)))
        errx(1, "no driver");
    serve();
    return 1;
}

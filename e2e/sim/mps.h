// What MPS's control daemon and its clients agree on.
#pragma once

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

// The server makes this file in /dev/shm, with its PID. A client that has another /dev/shm cannot connect.
#define MPS_SEGMENT "cuda.shm.%d"

// mps_address opens the pipe directory, whose path may be too long for an address. The caller closes *directory.
static inline struct sockaddr_un mps_address(int *directory) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const char *path = getenv("CUDA_MPS_PIPE_DIRECTORY");
    *directory = path ? open(path, O_PATH | O_CLOEXEC) : -1;
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/control", *directory);
    return address;
}

// mps_connect returns -1 if no daemon listens.
static inline int mps_connect(void) {
    int directory, fd = -1;
    struct sockaddr_un address = mps_address(&directory);
    if (directory < 0)
        return -1;
    fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (connect(fd, (struct sockaddr *)&address, sizeof address) < 0)
        close(fd), fd = -1;
    close(directory);
    return fd;
}

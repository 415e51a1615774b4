// Preloaded into debuginfod, whose older releases cannot be told to listen on loopback alone.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <sys/syscall.h>
#include <unistd.h>

int bind(int socket, __CONST_SOCKADDR_ARG wanted, socklen_t size) {
    if (wanted.__sockaddr__->sa_family == AF_INET6) {
        struct sockaddr_in6 address = *wanted.__sockaddr_in6__;
        inet_pton(AF_INET6, "::ffff:127.0.0.1", &address.sin6_addr);
        return syscall(SYS_bind, socket, &address, sizeof address);
    }
    if (wanted.__sockaddr__->sa_family == AF_INET) {
        struct sockaddr_in address = *wanted.__sockaddr_in__;
        address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
        return syscall(SYS_bind, socket, &address, sizeof address);
    }
    return syscall(SYS_bind, socket, wanted.__sockaddr__, size);
}

#include "common/base/descriptors.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define CONTROL_BYTES CMSG_SPACE(DESCRIPTORS_MOST * sizeof(int))

bool descriptors_send(int socket, const void *message, size_t bytes, const int *descriptors,
                      size_t count)
{
    _Alignas(struct cmsghdr) char control[CONTROL_BYTES] = {0};
    struct iovec piece = {(void *)message, bytes};
    struct msghdr header = {.msg_iov = &piece, .msg_iovlen = 1};
    if (count > 0) {
        header.msg_control = control;
        header.msg_controllen = CMSG_SPACE(count * sizeof(int));
        struct cmsghdr *rights = (struct cmsghdr *)control;
        rights->cmsg_len = CMSG_LEN(count * sizeof(int));
        rights->cmsg_level = SOL_SOCKET;
        rights->cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(rights), descriptors, count * sizeof(int));
    }
    return sendmsg(socket, &header, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0;
}

ssize_t descriptors_receive(int socket, void *message, size_t bytes, int flags,
                            struct descriptors *descriptors, bool *lost)
{
    _Alignas(struct cmsghdr) char control[CONTROL_BYTES];
    struct iovec room = {message, bytes};
    struct msghdr header = {.msg_iov = &room,
                            .msg_iovlen = 1,
                            .msg_control = control,
                            .msg_controllen = sizeof control};
    ssize_t got;
    do
        got = recvmsg(socket, &header, flags | MSG_CMSG_CLOEXEC | MSG_TRUNC);
    while (got < 0 && errno == EINTR);
    *descriptors = (struct descriptors){0};
    *lost = got >= 0 && header.msg_flags & MSG_CTRUNC;
    const struct cmsghdr *rights = got >= 0 ? CMSG_FIRSTHDR(&header) : NULL;
    if (rights && rights->cmsg_type == SCM_RIGHTS) {
        descriptors->count = (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(descriptors->each, CMSG_DATA(rights), descriptors->count * sizeof(int));
    }
    return got;
}

void descriptors_close(const struct descriptors *descriptors)
{
    for (size_t i = 0; i < descriptors->count; i++)
        close(descriptors->each[i]);
}

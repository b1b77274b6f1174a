// These definitions take the place of libc's for every library in the process.
// Whatever does not concern the pretend device goes on to the real kernel.

#define _GNU_SOURCE
#undef _FORTIFY_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <stdarg.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "_cgo_export.h"

static int is_node(const char *path) { return strcmp(path, "/dev/infiniband/uverbs0") == 0; }

static int describe_node(struct stat *st)
{
	*st = (struct stat){.st_mode = S_IFCHR | 0666, .st_rdev = makedev(NODE_MAJOR, NODE_MINOR)};
	return 0;
}

// with_errno turns the kernel's way of failing into libc's.
static int with_errno(int result)
{
	if (result >= 0)
		return result;
	errno = -result;
	return -1;
}

// A netlink socket for user processes stands in for one of RDMA.
int socket(int domain, int type, int protocol)
{
	if (domain == AF_NETLINK && protocol == NETLINK_RDMA)
		protocol = NETLINK_USERSOCK;
	return syscall(SYS_socket, domain, type, protocol);
}

static int socket_option(int fd, int name)
{
	int value = -1;

	getsockopt(fd, SOL_SOCKET, name, &value, &(socklen_t){sizeof(value)});
	return value;
}

// A request on that socket goes nowhere. The socket sends its answer to itself instead.
ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
	if (socket_option(fd, SO_DOMAIN) != AF_NETLINK || socket_option(fd, SO_PROTOCOL) != NETLINK_USERSOCK)
		return syscall(SYS_sendmsg, fd, message, flags);

	const struct iovec *request = message->msg_iov;
	struct sockaddr_nl self;
	char reply[512];
	int size = pretendNetlink(request->iov_base, request->iov_len, reply, sizeof(reply));

	if (getsockname(fd, (struct sockaddr *)&self, &(socklen_t){sizeof(self)}) ||
	    sendto(fd, reply, size, 0, (struct sockaddr *)&self, sizeof(self)) < 0)
		return -1;
	return request->iov_len;
}

int stat(const char *path, struct stat *st)
{
	return is_node(path) ? describe_node(st) : fstatat(AT_FDCWD, path, st, 0);
}

int fstat(int fd, struct stat *st)
{
	return pretendOwns(fd) ? describe_node(st) : fstatat(fd, "", st, AT_EMPTY_PATH);
}

// A library that was built against glibc before 2.33 calls these two instead.
int __xstat(int version, const char *path, struct stat *st) { return stat(path, st); }
int __fxstat(int version, int fd, struct stat *st) { return fstat(fd, st); }

int open(const char *path, int flags, ...)
{
	va_list args;
	mode_t mode = 0;

	if (is_node(path))
		return with_errno(pretendOpen());
	if (strcmp(path, "/dev/infiniband/rdma_cm") == 0)
		return with_errno(pretendOpenCM());
	va_start(args, flags);
	if (flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE)
		mode = va_arg(args, mode_t);
	va_end(args);
	return openat(AT_FDCWD, path, flags, mode);
}

ssize_t write(int fd, const void *data, size_t size)
{
	// A channel is the end of a pipe that cannot be written. Asking Go about every write would not do:
	// the runtime's own C code writes, on threads that cannot call back.
	ssize_t written = syscall(SYS_write, fd, data, size);
	if (written >= 0 || errno != EBADF)
		return written;
	int result = pretendWriteCM(fd, (void *)data, size);
	return result == 0 ? (ssize_t)size : with_errno(result < 0 ? result : -EBADF);
}

int ioctl(int fd, unsigned long request, ...)
{
	va_list args;

	va_start(args, request);
	void *arg = va_arg(args, void *);
	va_end(args);
	if (request == RDMA_VERBS_IOCTL && pretendOwns(fd))
		return with_errno(pretendIoctl(fd, arg));
	return syscall(SYS_ioctl, fd, request, arg);
}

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

// Without RDMA netlink, libibverbs looks for devices under SYSFS_PATH.
int socket(int domain, int type, int protocol)
{
	if (domain == AF_NETLINK && protocol == NETLINK_RDMA)
		return with_errno(-EPROTONOSUPPORT);
	return syscall(SYS_socket, domain, type, protocol);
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
	va_start(args, flags);
	if (flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE)
		mode = va_arg(args, mode_t);
	va_end(args);
	return openat(AT_FDCWD, path, flags, mode);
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

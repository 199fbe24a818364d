/* Preloaded into a node, this makes each sync take DELAY_MS longer. The sync itself still happens. */
#include <errno.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static int slowly(long call, int file) {
    struct timespec left = {DELAY_MS / 1000, DELAY_MS % 1000 * 1000000L};
    while (nanosleep(&left, &left) != 0 && errno == EINTR) {}
    return syscall(call, file);
}

int fsync(int file) { return slowly(SYS_fsync, file); }

int fdatasync(int file) { return slowly(SYS_fdatasync, file); }

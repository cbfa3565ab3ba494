/* What the system offers: its cores, and a word before a fork. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "runtime/call.h"

/* A container may see all the cores of its host, and be allowed the time of a few. */
static int64_t cores_within_quota(int64_t cores) {
    FILE *file = fopen("/sys/fs/cgroup/cpu.max", "re");
    if (!file) return cores;
    long long quota, period;
    if (fscanf(file, "%lld %lld", &quota, &period) == 2 && quota > 0 && period > 0)
        cores = ow_min(cores, ow_ceil_divide(quota, period));
    fclose(file);
    return cores;
}

static int64_t usable_cores(void) {
    cpu_set_t allowed;
    bool known = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
    return cores_within_quota(known ? CPU_COUNT(&allowed) : sysconf(_SC_NPROCESSORS_ONLN));
}

int ow_default_threads(void) {
    static atomic_int remembered;
    if (!remembered) {
        const char *setting = getenv("ONNXWRIGHT_THREADS");
        int64_t threads = setting ? strtol(setting, NULL, 10) : 0;
        remembered = ow_min(threads > 0 ? threads : ow_max(usable_cores(), 1), OW_MOST_THREADS);
    }
    return remembered;
}

int64_t ow_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

#ifdef __GLIBC__
/* pthread_atfork leaves it to the compiler's start-up code to drop the handlers on unloading. Zig's
 * does not, and the next fork would crash. */
int __register_atfork(void (*)(void), void (*)(void), void (*)(void), void *owner);
void __cxa_finalize(void *owner);
static char owner;

void ow_at_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
    __register_atfork(before, in_parent, in_child, &owner);
}

__attribute__((destructor)) static void drop_fork_handlers(void) { __cxa_finalize(&owner); }
#else
void ow_at_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
    pthread_atfork(before, in_parent, in_child);
}
#endif

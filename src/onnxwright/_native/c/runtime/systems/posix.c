/* Linux and macOS. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "runtime/system.h"

#define STACK_BYTES (8 << 20)

#ifdef __linux__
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

int64_t ow_usable_cores(void) {
    cpu_set_t allowed;
    bool known = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
    return cores_within_quota(known ? CPU_COUNT(&allowed) : sysconf(_SC_NPROCESSORS_ONLN));
}
#else
#include <sys/sysctl.h>

/* The efficiency cores would keep the others waiting. */
int64_t ow_usable_cores(void) {
    int cores;
    size_t size = sizeof cores;
    bool known = sysctlbyname("hw.perflevel0.logicalcpu", &cores, &size, NULL, 0) == 0;
    return known ? cores : sysconf(_SC_NPROCESSORS_ONLN);
}
#endif

static int64_t time_of(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

int64_t ow_nanoseconds(void) { return time_of(CLOCK_MONOTONIC); }
uint64_t ow_entropy(void) { return time_of(CLOCK_REALTIME) ^ (uint64_t)getpid() << 40; }
void ow_yield(void) { sched_yield(); }

void ow_prefer_huge_pages(void *start, int64_t bytes) {
#ifdef MADV_HUGEPAGE
    madvise(start, bytes, MADV_HUGEPAGE);
#endif
}

/* macOS has no unnamed semaphores. */
typedef struct {
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t alarm;
    enum { WAIT, SERVE, STOP } order;
} thread;

static thread threads[OW_MOST_THREADS];
static int started;

static void *obey(void *argument) {
    for (thread *self = argument;; ow_serve(self - threads)) {
        pthread_mutex_lock(&self->lock);
        while (self->order == WAIT) pthread_cond_wait(&self->alarm, &self->lock);
        const bool stops = self->order == STOP;
        self->order = WAIT;
        pthread_mutex_unlock(&self->lock);
        if (stops) return NULL;
    }
}

static void give_order(thread *to, int order) {
    pthread_mutex_lock(&to->lock);
    to->order = order;
    pthread_mutex_unlock(&to->lock);
    pthread_cond_signal(&to->alarm);
}

/* Signals are for the program's own threads. */
int ow_start_workers(int wanted) {
    pthread_attr_t attributes;
    if (started >= wanted || pthread_attr_init(&attributes)) return started;
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (; started < wanted; started++) {
        thread *fresh = &threads[started + 1];
        *fresh = (thread){.lock = PTHREAD_MUTEX_INITIALIZER, .alarm = PTHREAD_COND_INITIALIZER};
        if (pthread_create(&fresh->thread, &attributes, obey, fresh)) break;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return started;
}

void ow_wake_worker(int worker) { give_order(&threads[worker], SERVE); }

void ow_stop_workers(void) {
    for (int index = 1; index <= started; index++) give_order(&threads[index], STOP);
    for (; started; started--) pthread_join(threads[started].thread, NULL);
}

static void forget_threads(void) { started = 0; }

__attribute__((constructor)) static void survive_forks(void) {
    ow_at_fork(NULL, NULL, forget_threads);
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

/* The thread pool. It serves one ow_parallel at a time; another that comes meanwhile works alone.
 *
 * Each thread starts on its own share of the work, so that repeated jobs find their data in its
 * cache, and then takes from the others' shares. The caller never waits for a worker to wake. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>

#include "runtime/call.h"

#define LEAST_CYCLES_PER_THREAD 10000
#define LEAST_CYCLES_PER_PIECE 4000
#define MOST_HALVINGS 4
#define SPIN_NANOSECONDS 300000
#define STACK_BYTES (8 << 20)

/* The fields of `door`: the workers that are inside the job, how many threads the job takes, or 0
 * once it admits no more, and the job's number. */
#define INSIDE 0xffffu
#define ADMITTED_SHIFT 16
#define ADMITTED ((uint64_t)0xffff << ADMITTED_SHIFT)
#define NUMBER_SHIFT 32

typedef struct {
    _Alignas(64) _Atomic int64_t next;
    int64_t end;
} share;

typedef struct {
    _Alignas(64) atomic_bool asleep;
    sem_t alarm;
    pthread_t thread;
} worker;

static _Alignas(64) _Atomic uint64_t door;
static _Alignas(64) atomic_bool stopping;
static _Alignas(64) atomic_flag taken = ATOMIC_FLAG_INIT;
static int started; /* Workers are numbered from 1, as the caller is 0. */
static worker workers[OW_MOST_THREADS];
static share shares[OW_MOST_THREADS];

/* Shares and pieces count grains. */
static _Alignas(64) struct {
    ow_task *task;
    const void *context;
    int64_t count, grain, least_piece;
    int threads;
} job;

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void work(int self) {
    for (int turn = 0; turn < job.threads; turn++) {
        share *from = &shares[(self + turn) % job.threads];
        for (int64_t begin = from->next; begin < from->end;) {
            int64_t piece = ow_max((from->end - begin) / 2, job.least_piece);
            int64_t end = ow_min(begin + piece, from->end);
            if (!atomic_compare_exchange_weak(&from->next, &begin, end)) continue;
            job.task(job.context, begin * job.grain, ow_min(end * job.grain, job.count), self);
            begin = from->next;
        }
    }
}

static bool admits(uint64_t state, int self, uint64_t last_job) {
    return (int)((state & ADMITTED) >> ADMITTED_SHIFT) > self && state >> NUMBER_SHIFT != last_job;
}

static void await_job(int self, uint64_t last_job) {
    int64_t deadline = ow_nanoseconds() + SPIN_NANOSECONDS;
    for (unsigned spins = 1; !stopping && !admits(door, self, last_job); spins++) {
        relax();
        if (spins % 256) continue;
        if (ow_nanoseconds() < deadline) {
            sched_yield(); /* The caller may be waiting for this very core. */
            continue;
        }
        workers[self].asleep = true;
        if (!stopping && !admits(door, self, last_job)) sem_wait(&workers[self].alarm);
        workers[self].asleep = false;
        deadline = ow_nanoseconds() + SPIN_NANOSECONDS;
    }
}

static void *serve(void *argument) {
    int self = (intptr_t)argument;
    for (uint64_t last_job = UINT64_MAX; !stopping;) {
        await_job(self, last_job);
        uint64_t state = door;
        if (!admits(state, self, last_job)) continue;
        if (atomic_compare_exchange_weak(&door, &state, state + 1)) {
            last_job = state >> NUMBER_SHIFT;
            work(self);
            door--;
        }
    }
    return NULL;
}

static void wake(worker *sleeper) {
    if (sleeper->asleep && atomic_exchange(&sleeper->asleep, false)) sem_post(&sleeper->alarm);
}

/* Start as many as the system allows. Signals are for the program's own threads. */
static void start_workers(int wanted) {
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes)) return;
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (; started < wanted; started++) {
        worker *fresh = &workers[started + 1];
        fresh->asleep = false;
        sem_init(&fresh->alarm, 0, 0);
        if (pthread_create(&fresh->thread, &attributes, serve, (void *)(intptr_t)(started + 1)))
            break;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
}

static void divide(int64_t grains, int64_t cost) {
    int64_t each = grains / job.threads, longer = grains % job.threads, begin = 0;
    job.least_piece = ow_max(ow_ceil_divide(each, 1 << MOST_HALVINGS),
                             grains / (cost / LEAST_CYCLES_PER_PIECE));
    for (int index = 0; index < job.threads; index++) {
        atomic_store_explicit(&shares[index].next, begin, memory_order_relaxed);
        shares[index].end = begin += each + (index < longer);
    }
}

void ow_parallel(ow_run *run, ow_task *task, const void *context, int64_t count, int64_t grain,
                 int64_t cost) {
    if (count <= 0) return;
    grain = ow_max(grain, 1);
    int64_t grains = (count - 1) / grain + 1;
    int threads = ow_max(ow_min(ow_min(run->threads, grains), cost / LEAST_CYCLES_PER_THREAD), 1);
    if (threads == 1 || atomic_flag_test_and_set(&taken)) {
        task(context, 0, count, 0);
        return;
    }
    if (started < threads - 1) start_workers(threads - 1);
    job.task = task, job.context = context, job.count = count, job.grain = grain;
    job.threads = ow_min(threads, started + 1);
    divide(grains, cost);
    uint64_t number = (door >> NUMBER_SHIFT) + 1;
    door = number << NUMBER_SHIFT | (uint64_t)job.threads << ADMITTED_SHIFT;
    for (int index = 1; index < job.threads; index++) wake(&workers[index]);
    work(0);
    door &= ~ADMITTED;
    for (unsigned spins = 1; door & INSIDE; spins++) spins % 256 ? relax() : (void)sched_yield();
    atomic_flag_clear(&taken);
}

/* A child has none of its parent's threads. */
static void forget_workers(void) {
    started = 0;
    door = 0;
    atomic_flag_clear(&taken);
}

__attribute__((constructor)) static void survive_forks(void) {
    ow_at_fork(NULL, NULL, forget_workers);
}

__attribute__((destructor)) static void stop_workers(void) {
    /* The pool is in use only if the process ends during a call, and then it needs no stopping. */
    if (atomic_flag_test_and_set(&taken)) return;
    stopping = true;
    for (int index = 1; index <= started; index++) wake(&workers[index]);
    for (int index = 1; index <= started; index++) pthread_join(workers[index].thread, NULL);
}

/* The thread pool. It serves one ow_parallel at a time; another that comes meanwhile works alone.
 *
 * Each thread starts on its own share of the work, so that repeated jobs find their data in its
 * cache, and then takes from the others' shares. The caller never waits for a worker to wake. */
#include "runtime/call.h"

#define LEAST_CYCLES_PER_THREAD 10000
#define LEAST_CYCLES_PER_PIECE 4000
#define MOST_HALVINGS 4
#define SPIN_NANOSECONDS 300000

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
    _Alignas(64) atomic_bool awake;
} worker;

static _Alignas(64) _Atomic uint64_t door;
static _Alignas(64) atomic_flag taken = ATOMIC_FLAG_INIT;
static worker workers[OW_MOST_THREADS]; /* From 1 on, as the caller is 0. */
static share shares[OW_MOST_THREADS];

/* Shares and pieces count grains. */
static _Alignas(64) struct {
    ow_task *task;
    const void *context;
    int64_t count, grain, least_piece;
    int threads;
} job;

int ow_default_threads(void) {
    static atomic_int remembered;
    if (!remembered) {
        const char *setting = getenv("ONNXWRIGHT_THREADS");
        int64_t threads = setting ? strtol(setting, NULL, 10) : 0;
        remembered = ow_min(threads > 0 ? threads : ow_max(ow_usable_cores(), 1), OW_MOST_THREADS);
    }
    return remembered;
}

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

/* Return false once the worker counts as asleep, and so will be woken for the next job. */
static bool await_job(int self, uint64_t last_job) {
    const int64_t deadline = ow_nanoseconds() + SPIN_NANOSECONDS;
    for (unsigned spins = 1; !admits(door, self, last_job); spins++) {
        relax();
        if (spins % 256) continue;
        if (ow_nanoseconds() < deadline) {
            ow_yield(); /* The caller may be waiting for this very core. */
            continue;
        }
        workers[self].awake = false;
        return admits(door, self, last_job) && !atomic_exchange(&workers[self].awake, true);
    }
    return true;
}

void ow_serve(int self) {
    for (uint64_t last_job = UINT64_MAX; await_job(self, last_job);) {
        uint64_t state = door;
        if (!admits(state, self, last_job)) continue;
        if (atomic_compare_exchange_weak(&door, &state, state + 1)) {
            last_job = state >> NUMBER_SHIFT;
            work(self);
            door--;
        }
    }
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
    job.task = task, job.context = context, job.count = count, job.grain = grain;
    job.threads = ow_min(threads, ow_start_workers(threads - 1) + 1);
    divide(grains, cost);
    uint64_t number = (door >> NUMBER_SHIFT) + 1;
    door = number << NUMBER_SHIFT | (uint64_t)job.threads << ADMITTED_SHIFT;
    for (int index = 1; index < job.threads; index++)
        if (!workers[index].awake && !atomic_exchange(&workers[index].awake, true))
            ow_wake_worker(index);
    work(0);
    door &= ~ADMITTED;
    for (unsigned spins = 1; door & INSIDE; spins++) spins % 256 ? relax() : ow_yield();
    atomic_flag_clear(&taken);
}

/* A child has none of its parent's threads. */
static void forget_workers(void) {
    for (int index = 0; index < OW_MOST_THREADS; index++) workers[index].awake = false;
    door = 0;
    atomic_flag_clear(&taken);
}

__attribute__((constructor)) static void survive_forks(void) {
    ow_at_fork(NULL, NULL, forget_workers);
}

__attribute__((destructor)) static void stop_workers(void) {
    /* The pool is in use only if the process ends during a call, and then it needs no stopping. */
    if (!atomic_flag_test_and_set(&taken)) ow_stop_workers();
}

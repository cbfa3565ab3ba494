/* WebAssembly, which has one thread. */
#include <time.h>
#include <unistd.h>

#include "runtime/system.h"

int64_t ow_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

uint64_t ow_entropy(void) {
    uint64_t bits = 0;
    getentropy(&bits, sizeof bits);
    return bits;
}

int64_t ow_usable_cores(void) { return 1; }
void ow_yield(void) {}
void ow_prefer_huge_pages(void *start, int64_t bytes) {}
void ow_at_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {}
int ow_start_workers(int wanted) { return 0; }
void ow_wake_worker(int worker) {}
void ow_stop_workers(void) {}

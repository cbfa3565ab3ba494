/* What the runtime asks of the operating system. One file of `systems` provides it. */
#ifndef OW_SYSTEM_H
#define OW_SYSTEM_H

#include <stdatomic.h>

#include "runtime.h"

#define OW_MOST_THREADS 256

int64_t ow_usable_cores(void);
int64_t ow_nanoseconds(void);
void ow_yield(void);
void ow_prefer_huge_pages(void *start, int64_t bytes);
/* As pthread_atfork, until the library is unloaded. */
void ow_at_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void));

/* The pool's threads, numbered from 1. Only whoever holds the pool calls these. */
/* Return how many there are, which may be fewer or more. */
int ow_start_workers(int wanted);
/* Have it call ow_serve once. */
void ow_wake_worker(int worker);
void ow_stop_workers(void);

/* threads.c */
void ow_serve(int worker);

/* For a few instructions. */
static inline void ow_lock(atomic_flag *lock) {
    while (atomic_flag_test_and_set(lock)) ow_yield();
}

#endif

/* Windows. A DLL cannot wait for threads while it is unloaded, so it borrows the system's, which
 * keep it loaded for as long as they serve. */
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#include "runtime/system.h"

int64_t ow_usable_cores(void) {
    DWORD_PTR allowed, all;
    if (GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all) && allowed)
        return __builtin_popcountll(allowed);
    return GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
}

int64_t ow_nanoseconds(void) {
    LARGE_INTEGER ticks, rate;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&rate);
    return ticks.QuadPart / rate.QuadPart * 1000000000 +
           ticks.QuadPart % rate.QuadPart * 1000000000 / rate.QuadPart;
}

uint64_t ow_entropy(void) { return ow_nanoseconds() ^ (uint64_t)GetCurrentProcessId() << 40; }
void ow_yield(void) { SwitchToThread(); }
void ow_prefer_huge_pages(void *start, int64_t bytes) {}
void ow_at_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {}

static PTP_WORK works[OW_MOST_THREADS];
static int started;

static HMODULE own_module(DWORD flags) {
    HMODULE own = NULL;
    GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | flags, (LPCWSTR)works, &own);
    return own;
}

static void CALLBACK serve(PTP_CALLBACK_INSTANCE instance, void *worker, PTP_WORK work) {
    ow_serve((int)(intptr_t)worker);
    const HMODULE own = own_module(GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT);
    FreeLibraryWhenCallbackReturns(instance, own);
}

int ow_start_workers(int wanted) {
    for (; started < wanted; started++) {
        works[started + 1] = CreateThreadpoolWork(serve, (void *)(intptr_t)(started + 1), NULL);
        if (!works[started + 1]) break;
    }
    return started;
}

void ow_wake_worker(int worker) {
    own_module(0); /* A reference, which the thread gives back. */
    SubmitThreadpoolWork(works[worker]);
}

/* As the process ends, its other threads may have been stopped with the pool's locks held. So the
 * few bytes of `works` are never freed. */
void ow_stop_workers(void) {}

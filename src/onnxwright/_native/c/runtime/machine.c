/* What this machine offers. Like all of the runtime, it is built for the plainest processor. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "runtime/call.h"

#ifdef __x86_64__
#include <cpuid.h>

static bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

static ow_cpu best_cpu(void) {
    unsigned a, b, c, d, saved_registers;
    if (!__get_cpuid(1, &a, &b, &c, &d) || !has_all(c, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C))
        return OW_CPU_PORTABLE;
    __asm__ volatile("xgetbv" : "=a"(saved_registers), "=d"(d) : "c"(0));
    if (!has_all(saved_registers, 0x6) || !__get_cpuid_count(7, 0, &a, &b, &c, &d) ||
        !has_all(b, bit_AVX2))
        return OW_CPU_PORTABLE;
    unsigned avx512 = bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL;
    return has_all(saved_registers, 0xe6) && has_all(b, avx512) ? OW_CPU_AVX512 : OW_CPU_AVX2;
}
#else
static ow_cpu best_cpu(void) { return OW_CPU_PORTABLE; }
#endif

const char *ow_processor_objection(void) {
    static atomic_int remembered = -1; /* A virtual machine takes long to answer. */
    if (remembered < 0) remembered = best_cpu();
    ow_cpu best = remembered;
    if (best >= ow_model.cpu) return NULL;
    return best == OW_CPU_AVX2 ? "The library needs AVX-512, which this processor lacks."
                                 " Compile the model with --cpu avx2."
           : ow_model.cpu == OW_CPU_AVX2
               ? "The library needs AVX2, FMA and F16C, which this processor lacks."
                 " Compile the model with --cpu portable."
               : "The library needs AVX-512, which this processor lacks."
                 " Compile the model with --cpu portable.";
}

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

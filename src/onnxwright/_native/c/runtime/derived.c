/* What kernels derive from the weights once. It is shared by all calls, and takes no lock: two
 * first calls at the same time each make their own. */
#include <stdatomic.h>

#include "runtime/call.h"

typedef struct derived {
    struct derived *next;
    const void *key;
    int64_t bytes;
    ow_slot slot;
} derived;

static derived *_Atomic all;

const void *ow_derive(ow_run *run, const void *key, int64_t bytes, void **target, ow_task *task,
                      const void *context, int64_t count) {
    for (const derived *each = all; each; each = each->next)
        if (each->key == key && each->bytes == bytes) return each->slot.data;
    derived *fresh = malloc(sizeof *fresh);
    if (fresh) *fresh = (derived){all, key, bytes, ow_allocate(bytes, 0)};
    if (!fresh || !fresh->slot.data) {
        free(fresh);
        ow_run_out_of_memory((ow_workspace *)run, bytes);
    }
    *target = fresh->slot.data;
    ow_parallel(run, task, context, count, 1, bytes);
    while (!atomic_compare_exchange_weak(&all, &fresh->next, fresh)) continue;
    return fresh->slot.data;
}

void ow_forget_derived(void) {
    for (derived *each = atomic_exchange(&all, NULL), *next; each; each = next) {
        next = each->next;
        ow_release(&each->slot);
        free(each);
    }
}

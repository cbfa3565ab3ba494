/* What the parts of the runtime share. */
#ifndef OW_CALL_H
#define OW_CALL_H

#include "runtime.h"
#include "runtime/interface.h"
#include "runtime/system.h"

/* OW_ESCAPED is false when a call starts, and true when it has been abandoned. */
#ifdef __wasm__ /* It has no such jump, so ow_escape traps. */
typedef int jmp_buf;
#define OW_ESCAPED(workspace) false
#else
#include <setjmp.h>
#ifdef __APPLE__ /* There the plain ones take a system call, for the signal mask. */
#define setjmp _setjmp
#define longjmp _longjmp
#endif
#define OW_ESCAPED(workspace) setjmp((workspace)->escape)
#endif

typedef struct {
    char *allocation, *data;
    int64_t capacity;
} ow_slot;

typedef struct {
    const void *data;
    int64_t shape[OW_MOST_AXES], strides[OW_MOST_AXES];
} ow_view;

typedef struct {
    ow_slot slot;
    int64_t shape[4], capacity;
    bool is_appended; /* Whether the model adds to it in place. */
} ow_cache;

/* All that a call needs. It serves one call after another, and keeps its memory between them. */
typedef struct ow_workspace {
    ow_run run; /* First, so that a run leads back to its workspace. */
    struct ow_workspace *next_idle;
    ow_slot *slots, *input_copies;
    int slot_count;
    ow_input *inputs;
    ow_view *outputs;
    jmp_buf escape; /* Set by whoever starts the call. */
    /* For a profile: the nanoseconds of each call of the plan, or NULL. */
    int64_t *profile, last_tick;
    /* In a stream, the cache of each input that is one, and the most tokens that they may hold. */
    ow_cache *caches;
    int64_t max_length;
    int error;
    char message[1024];
} ow_workspace;

/* workspace.c */
ow_workspace *ow_create_workspace(void);
void ow_destroy_workspace(ow_workspace *workspace);
/* The two halves of ow_fail. The first returns the error. */
int ow_describe(ow_run *run, const char *format, ...) __attribute__((format(printf, 2, 3)));
_Noreturn void ow_escape(ow_workspace *workspace);
/* Print a message to stderr. */
void ow_complain(char *message);
_Noreturn void ow_run_out_of_memory(ow_workspace *workspace, int64_t bytes);
/* Without data if memory is short. `colour` keeps slots that start on huge pages from meeting in the
 * same cache sets. */
ow_slot ow_allocate(int64_t capacity, int64_t colour);
void ow_release(ow_slot *slot);
void *ow_reserve(ow_workspace *workspace, ow_slot *slot, int64_t bytes, bool keep);
/* Fails if no tensor can have the shape. */
int64_t ow_checked_bytes(ow_run *run, int64_t element_bytes, int rank, const int64_t *shape);

/* call.c, in the order of use. Each may fail. */
void ow_begin(ow_workspace *workspace, int threads);
/* This one does not fail, but returns 0 or the error that it has described. */
int ow_check_sizes(ow_run *run, const ow_port *port, const int64_t *shape);
/* `shape` has to outlive the call. Without `strides` the data is dense. */
void ow_bind_input(ow_workspace *workspace, int index, const void *data, const int64_t *shape,
                   const int64_t *strides);
void ow_copy_output(ow_workspace *workspace, int index, void *target);

/* caches.c. The last two do nothing outside a stream, and may fail. */
/* Make it a stream's. 0 asks for the default limit. Return 0, or the error. */
int ow_own_caches(ow_workspace *workspace, int64_t max_length);
void ow_free_caches(ow_workspace *workspace);
int64_t ow_cached_length(const ow_workspace *workspace);
/* Return 0, or the error. */
int ow_rewind(ow_workspace *workspace, int64_t length);
/* After the other inputs. */
void ow_bind_caches(ow_workspace *workspace);
/* After the other outputs. */
void ow_keep_caches(ow_workspace *workspace);

/* Whether the caller passes or gets this tensor. */
static inline bool ow_is_passed(const ow_workspace *workspace, const ow_port *port) {
    return !workspace->caches || port->partner < 0;
}

/* derived.c */
void ow_forget_derived(void);

/* processor.c */
/* NULL if none fits. It is chosen once. */
const ow_variant *ow_chosen_variant(void);
/* Why none fits, or NULL. */
const char *ow_processor_objection(void);

/* threads.c */
int ow_default_threads(void);

/* -1 if a size is negative, or if the sizes but for zeros are too large to multiply. */
static inline int64_t ow_tensor_bytes(int64_t element_bytes, int64_t rank, const int64_t *shape) {
    int64_t bytes = element_bytes;
    bool empty = false;
    for (int64_t axis = 0; axis < rank; axis++) {
        if (shape[axis] < 0 || __builtin_mul_overflow(bytes, ow_max(shape[axis], 1), &bytes))
            return -1;
        empty |= shape[axis] == 0;
    }
    return bytes > INT64_MAX / 4 ? -1 : empty ? 0 : bytes;
}

static inline void ow_dense_strides(int64_t rank, const int64_t *shape, int64_t *strides) {
    for (int64_t axis = rank - 1, stride = 1; axis >= 0; stride *= shape[axis--])
        strides[axis] = stride;
}

#endif

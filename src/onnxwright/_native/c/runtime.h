/* What generated code and kernels may ask of the call that they serve. */
#ifndef OW_RUNTIME_H
#define OW_RUNTIME_H

#include <stddef.h>
#include <stdint.h>

#include "names.h"

#define OW_MOST_AXES 16

/* The generated code and the kernels are compiled once for each instruction set, which OW_VARIANT
 * names, and what they define gets that as a suffix. `compile` adds such lines to their headers. */
#ifdef OW_VARIANT
#define OW_JOINED(name, suffix) name##_##suffix
#define OW_SUFFIXED(name, suffix) OW_JOINED(name, suffix)
#define ow_graph OW_SUFFIXED(ow_graph, OW_VARIANT)
#define ow_copy OW_SUFFIXED(ow_copy, OW_VARIANT)
#endif

typedef struct {
    const void *data; /* Dense, row-major, aligned to its element, and never NULL. */
    const int64_t *shape;
    int64_t capacity; /* A cache is dense only if this is taken for the size of its axis 2. */
} ow_input;

/* One call of the model. The rest of its state is private to the runtime. */
typedef struct {
    const ow_input *inputs; /* Their number, types, ranks and fixed sizes have been checked. */
    int threads;
} ow_run;

/* `worker` is below run->threads, and no two tasks run under the same one at a time. */
typedef void ow_task(const void *context, int64_t begin, int64_t end, int worker);

/* The generated code. */
void ow_graph(ow_run *run);
extern const unsigned char ow_weights[];

/* Abandon the call with a message. Only the calling thread may, and never inside a task. */
_Noreturn void ow_fail(ow_run *run, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Slots below this one are the kernels' scratch space. */
#define OW_FIRST_SLOT 4

/* The memory of a slot, aligned to 64 bytes and never NULL, for a tensor of this shape. It is
 * valid until the slot is taken again, and kept for later calls. Fails on a negative size, on
 * overflow and for lack of memory. */
void *ow_take(ow_run *run, int slot, int64_t element_bytes, int rank, const int64_t *shape);

/* As ow_take, but the slot's contents stay. Growing step by step takes linear time. */
void *ow_extend(ow_run *run, int slot, int64_t element_bytes, int rank, const int64_t *shape);

/* The cache at this input with room for `length` tokens, and its capacity. A stream's own grows in
 * place, and any other is copied to the slot. */
void *ow_append(ow_run *run, int slot, int input, int64_t length, int64_t *capacity);

/* Memory that `task` fills at the first call with this `key` and size, and that the library keeps.
 * The task covers [0, count), and finds the memory in `*target`. */
const void *ow_derive(ow_run *run, const void *key, int64_t bytes, void **target, ow_task *task,
                      const void *context, int64_t count);

/* Differs between calls and between processes. */
uint64_t ow_entropy(void);

/* For a profile: the time since the last tick goes to this call of the plan. */
void ow_tick(ow_run *run, int call);

/* Say where an output lies. It is copied out after ow_graph returns. Strides count elements. */
void ow_output(ow_run *run, int index, const void *data, const int64_t *shape,
               const int64_t *strides);

/* An epilogue: work on a range of a kernel's result, whose first element lies at `block`. It stores
 * what it makes, so a kernel that is given no target keeps each range in scratch space. */
typedef void ow_epilogue(const void *context, int64_t begin, int64_t end, void *block);

typedef struct {
    ow_epilogue *task;
    const void *context;
} ow_finish;

static inline void ow_finish_range(ow_finish finish, int64_t begin, int64_t end, void *block) {
    if (finish.task) finish.task(finish.context, begin, end, block);
}

/* Cover [0, count) with calls of `task`, which start at multiples of `grain`. `cost` is the whole
 * work in CPU cycles, roughly: little work stays on the calling thread, in one call. */
void ow_parallel(ow_run *run, ow_task *task, const void *context, int64_t count, int64_t grain,
                 int64_t cost);

/* Copy between two strided tensors of one shape. Strides count elements, and may be negative. */
void ow_copy(ow_run *run, int64_t element_bytes, int rank, const int64_t *shape, void *target,
             const int64_t *target_strides, const void *source, const int64_t *source_strides);

static inline int64_t ow_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t ow_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t ow_broadcast(int64_t a, int64_t b) { return a == 1 ? b : a; }

/* Sizes divide as in Python. A divisor of 0 comes with an empty tensor, and gives 0. */
static inline int64_t ow_floor_divide(int64_t a, int64_t b) {
    if (b == 0 || b == -1) return (int64_t)((uint64_t)a * (uint64_t)b);
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

static inline int64_t ow_ceil_divide(int64_t a, int64_t b) { return (a + b - 1) / b; }

#endif

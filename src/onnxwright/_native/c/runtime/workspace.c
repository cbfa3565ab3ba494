/* A call's memory, and how a call is abandoned. */
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "runtime/call.h"

/* Kernels may read this far past the end of a slot. */
#define SLACK 256
#ifdef __linux__
#define HUGE_PAGE ((int64_t)2 << 20)
#else
#define HUGE_PAGE INT64_MAX
#endif

static atomic_int workspaces;

ow_workspace *ow_create_workspace(void) {
    ow_workspace *workspace = calloc(1, sizeof *workspace);
    if (!workspace) return NULL;
    workspaces++;
    workspace->inputs = calloc(ow_model.input_count + 1, sizeof(ow_input));
    workspace->input_copies = calloc(ow_model.input_count + 1, sizeof(ow_slot));
    workspace->outputs = calloc(ow_model.output_count + 1, sizeof(ow_view));
    workspace->run.inputs = workspace->inputs;
    if (workspace->inputs && workspace->input_copies && workspace->outputs) return workspace;
    ow_destroy_workspace(workspace);
    return NULL;
}

void ow_release(ow_slot *slot) {
    free(slot->allocation);
    *slot = (ow_slot){0};
}

static void free_slots(ow_slot *slots, int count) {
    for (int index = 0; slots && index < count; index++) ow_release(&slots[index]);
    free(slots);
}

void ow_destroy_workspace(ow_workspace *workspace) {
    ow_free_caches(workspace);
    free_slots(workspace->slots, workspace->slot_count);
    free_slots(workspace->input_copies, ow_model.input_count);
    free(workspace->inputs);
    free(workspace->outputs);
    free(workspace);
    workspaces--;
}

/* A workspace that is left may be in use by a thread that outlives the process's end. This runs
 * after the destructor that frees the idle ones. */
__attribute__((destructor(101))) static void free_shared(void) {
    if (!workspaces) ow_forget_derived();
}

static int describe(ow_workspace *workspace, const char *format, va_list arguments) {
    vsnprintf(workspace->message, sizeof workspace->message, format, arguments);
    return workspace->error = workspace->error ? workspace->error : EINVAL;
}

int ow_describe(ow_run *run, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const int error = describe((ow_workspace *)run, format, arguments);
    va_end(arguments);
    return error;
}

void ow_fail(ow_run *run, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    describe((ow_workspace *)run, format, arguments);
    va_end(arguments);
    ow_escape((ow_workspace *)run);
}

void ow_escape(ow_workspace *workspace) {
#ifdef __wasm__
    ow_complain(workspace->message);
    __builtin_trap();
#else
    longjmp(workspace->escape, 1);
#endif
}

/* Names come from the model, and their control characters could steer a terminal. */
void ow_complain(char *message) {
    for (unsigned char *at = (unsigned char *)message; *at; at++)
        if (*at < 0x20 || *at == 0x7f) *at = '?';
        else if (*at == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0) at[0] = at[1] = '?';
    fprintf(stderr, "%s: %s\n", ow_model.entry_points[ow_model.entry_point_count - 1], message);
}

void ow_run_out_of_memory(ow_workspace *workspace, int64_t bytes) {
    workspace->error = ENOMEM;
    ow_fail(&workspace->run, "There is no memory left for a tensor of %" PRId64 " bytes.", bytes);
}

int64_t ow_checked_bytes(ow_run *run, int64_t element_bytes, int rank, const int64_t *shape) {
    int64_t bytes = ow_tensor_bytes(element_bytes, rank, shape);
    if (bytes >= 0) return bytes;
    for (int axis = 0; axis < rank; axis++)
        if (shape[axis] < 0)
            ow_fail(run, "These inputs give a tensor the negative size %" PRId64 ".", shape[axis]);
    ow_fail(run, "These inputs give a tensor more elements than can be addressed.");
}

ow_slot ow_allocate(int64_t capacity, int64_t colour) {
    const bool huge = capacity >= HUGE_PAGE;
    const int64_t alignment = huge ? HUGE_PAGE : 64, offset = huge ? colour % 16 * (4096 + 256) : 0;
    const int64_t used = offset + capacity + SLACK;
    char *allocation = used + alignment > PTRDIFF_MAX ? NULL : malloc(used + alignment - 1);
    if (!allocation) return (ow_slot){0};
    char *start = allocation + -(uintptr_t)allocation % alignment;
    if (huge) ow_prefer_huge_pages(start, used / HUGE_PAGE * HUGE_PAGE);
    return (ow_slot){allocation, start + offset, capacity};
}

void *ow_reserve(ow_workspace *workspace, ow_slot *slot, int64_t bytes, bool keep) {
    if (slot->data && bytes <= slot->capacity) return slot->data;
    int64_t roomy = ow_max(bytes, slot->capacity + slot->capacity / 2);
    int64_t colour = (uintptr_t)slot / sizeof *slot;
    if (!keep) ow_release(slot);
    ow_slot grown = ow_allocate(roomy, colour);
    if (!grown.data) grown = ow_allocate(bytes, colour);
    if (!grown.data) ow_run_out_of_memory(workspace, bytes);
    if (slot->data) memcpy(grown.data, slot->data, slot->capacity);
    ow_release(slot);
    *slot = grown;
    return grown.data;
}

static ow_slot *slot_at(ow_workspace *workspace, int index) {
    if (index >= workspace->slot_count) {
        int old = workspace->slot_count, count = 2 * index + 16;
        ow_slot *slots = realloc(workspace->slots, count * sizeof *slots);
        if (!slots) ow_run_out_of_memory(workspace, count * sizeof *slots);
        memset(slots + old, 0, (count - old) * sizeof *slots);
        workspace->slots = slots;
        workspace->slot_count = count;
    }
    return &workspace->slots[index];
}

void *ow_take(ow_run *run, int slot, int64_t element_bytes, int rank, const int64_t *shape) {
    ow_workspace *workspace = (ow_workspace *)run;
    int64_t bytes = ow_checked_bytes(run, element_bytes, rank, shape);
    return ow_reserve(workspace, slot_at(workspace, slot), bytes, false);
}

void *ow_extend(ow_run *run, int slot, int64_t element_bytes, int rank, const int64_t *shape) {
    ow_workspace *workspace = (ow_workspace *)run;
    int64_t bytes = ow_checked_bytes(run, element_bytes, rank, shape);
    return ow_reserve(workspace, slot_at(workspace, slot), bytes, true);
}

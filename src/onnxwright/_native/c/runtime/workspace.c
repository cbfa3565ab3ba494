/* A call's memory, and how a call is abandoned. */
#define _GNU_SOURCE
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "runtime/call.h"

/* Kernels may read this far past the end of a slot. */
#define SLACK 256
#define HUGE_PAGE ((int64_t)2 << 20)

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

void ow_fail(ow_run *run, const char *format, ...) {
    ow_workspace *workspace = (ow_workspace *)run;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(workspace->message, sizeof workspace->message, format, arguments);
    va_end(arguments);
    if (!workspace->error) workspace->error = EINVAL;
    siglongjmp(workspace->escape, 1);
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
    bool huge = capacity >= HUGE_PAGE;
    int64_t offset = huge ? colour % 16 * (4096 + 256) : 0, total = offset + capacity + SLACK;
    void *allocation;
    if ((uint64_t)total > SIZE_MAX || posix_memalign(&allocation, huge ? HUGE_PAGE : 64, total))
        return (ow_slot){0};
#ifdef MADV_HUGEPAGE
    if (huge) madvise(allocation, total / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
#endif
    return (ow_slot){allocation, (char *)allocation + offset, capacity};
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

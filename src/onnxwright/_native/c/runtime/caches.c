/* A decoder's keys and values, as [batch][heads][capacity][width]. A stream owns them. Their length
 * changes only when a call has succeeded. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "runtime/call.h"

#define DEFAULT_MAX_LENGTH 32768
#define LEAST_CAPACITY 256

#define EACH_CACHE(workspace, index)                                            \
    for (int index = 0; (workspace)->caches && index < ow_model.input_count; index++) \
        if (ow_model.inputs[index].partner >= 0)

int ow_own_caches(ow_workspace *workspace, int64_t max_length) {
    bool has_cache = false;
    for (int index = 0; index < ow_model.input_count; index++)
        has_cache |= ow_model.inputs[index].partner >= 0;
    if (!has_cache || max_length < 0) return EINVAL;
    workspace->max_length = max_length ? max_length : DEFAULT_MAX_LENGTH;
    workspace->caches = calloc(ow_model.input_count, sizeof(ow_cache));
    return workspace->caches ? 0 : ENOMEM;
}

void ow_free_caches(ow_workspace *workspace) {
    EACH_CACHE(workspace, index) ow_release(&workspace->caches[index].slot);
    free(workspace->caches);
}

int64_t ow_cached_length(const ow_workspace *workspace) {
    int64_t length = 0;
    EACH_CACHE(workspace, index) length = ow_max(length, workspace->caches[index].shape[2]);
    return length;
}

int ow_rewind(ow_workspace *workspace, int64_t length) {
    const int64_t held = ow_cached_length(workspace);
    if (length < 0 || length > held) return EINVAL;
    /* A model that does more than append may have dropped or changed its earlier tokens. */
    EACH_CACHE(workspace, index)
        if (length && length < held && !workspace->caches[index].is_appended) return ENOTSUP;
    EACH_CACHE(workspace, index)
        workspace->caches[index].shape[2] = ow_min(workspace->caches[index].shape[2], length);
    return 0;
}

static void copy_tokens(ow_run *run, int input, const int64_t *shape, void *target,
                        int64_t capacity, const void *source, const int64_t *source_strides) {
    int64_t strides[4];
    ow_dense_strides(4, (const int64_t[]){shape[0], shape[1], capacity, shape[3]}, strides);
    const int64_t bytes = getDataTypeSize(ow_model.inputs[input].type);
    ow_chosen_variant()->copy(run, bytes, 4, shape, target, strides, source, source_strides);
}

static void require_room(ow_workspace *workspace, int64_t length) {
    if (length <= workspace->max_length) return;
    ow_fail(&workspace->run, "The stream would hold %" PRId64 " tokens, and its limit is %" PRId64 ".",
            length, workspace->max_length);
}

/* Move a cache to new memory with room for `length` tokens. `source` has the `shape`. */
static void rehouse(ow_workspace *workspace, int input, int64_t length, const int64_t *shape,
                    const void *source, const int64_t *strides) {
    ow_run *run = &workspace->run;
    require_room(workspace, length);
    const int64_t capacity = ow_min(ow_max(2 * length, LEAST_CAPACITY), workspace->max_length);
    const int64_t room[] = {shape[0], shape[1], capacity, shape[3]};
    const int64_t bytes = ow_checked_bytes(run, getDataTypeSize(ow_model.inputs[input].type), 4, room);
    const ow_slot slot = ow_allocate(bytes, input);
    if (!slot.data) ow_run_out_of_memory(workspace, bytes);
    copy_tokens(run, input, shape, slot.data, capacity, source, strides);
    ow_cache *cache = &workspace->caches[input];
    ow_release(&cache->slot);
    cache->slot = slot, cache->capacity = capacity;
}

void ow_bind_caches(ow_workspace *workspace) {
    if (!workspace->caches) return;
    int64_t batch = 1;
    for (int index = ow_model.input_count - 1; index >= 0; index--)
        if (ow_model.inputs[index].partner < 0 && ow_model.inputs[index].rank > 1)
            batch = workspace->inputs[index].shape[0];
    EACH_CACHE(workspace, index) {
        ow_cache *cache = &workspace->caches[index];
        const int64_t *sizes = ow_model.inputs[index].sizes;
        if (cache->shape[2] && cache->shape[0] != batch)
            ow_fail(&workspace->run,
                    "The stream holds a batch of %" PRId64 ", but got one of %" PRId64
                    ". Reset it first.",
                    cache->shape[0], batch);
        if (!cache->slot.data || cache->shape[0] != batch) {
            const int64_t empty[] = {batch, sizes[1], 0, sizes[3]};
            rehouse(workspace, index, 0, empty, NULL, empty);
            memcpy(cache->shape, empty, sizeof empty);
        }
        ow_bind_input(workspace, index, cache->slot.data, cache->shape, NULL);
        workspace->inputs[index] = (ow_input){cache->slot.data, cache->shape, cache->capacity};
    }
}

void *ow_append(ow_run *run, int slot, int input, int64_t length, int64_t *capacity) {
    ow_workspace *workspace = (ow_workspace *)run;
    const ow_input past = run->inputs[input];
    int64_t strides[4], room[] = {past.shape[0], past.shape[1], past.capacity, past.shape[3]};
    ow_dense_strides(4, room, strides);
    if (workspace->caches) {
        if (length > past.capacity) rehouse(workspace, input, length, past.shape, past.data, strides);
        workspace->caches[input].is_appended = true;
        *capacity = workspace->caches[input].capacity;
        return workspace->caches[input].slot.data;
    }
    *capacity = room[2] = length;
    void *target = ow_take(run, slot, getDataTypeSize(ow_model.inputs[input].type), 4, room);
    copy_tokens(run, input, past.shape, target, length, past.data, strides);
    return target;
}

void ow_keep_caches(ow_workspace *workspace) {
    /* What the model did not append in place is copied, first to the side, since that may fail. */
    EACH_CACHE(workspace, index) {
        const ow_view *present = &workspace->outputs[ow_model.inputs[index].partner];
        const ow_cache *cache = &workspace->caches[index];
        if (cache->is_appended) continue;
        const int64_t *shape = present->shape, *own = cache->shape;
        if (shape[0] != own[0] || shape[1] != own[1] || shape[3] != own[3])
            ow_fail(&workspace->run, "Input '%.200s' does not have the shape of its output.",
                    ow_model.inputs[index].name);
        require_room(workspace, shape[2]);
        int64_t bytes = ow_tensor_bytes(getDataTypeSize(ow_model.inputs[index].type), 4, shape);
        void *aside = ow_reserve(workspace, &workspace->input_copies[index], bytes, false);
        copy_tokens(&workspace->run, index, shape, aside, shape[2], present->data, present->strides);
    }
    EACH_CACHE(workspace, index) {
        ow_cache *cache = &workspace->caches[index];
        cache->shape[2] = workspace->outputs[ow_model.inputs[index].partner].shape[2];
        if (cache->is_appended) continue;
        const ow_slot spare = cache->slot;
        cache->slot = workspace->input_copies[index], workspace->input_copies[index] = spare;
        cache->capacity = cache->shape[2];
    }
}

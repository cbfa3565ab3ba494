/* How tensors enter and leave a call. */
#include "runtime/call.h"

#include <errno.h>
#include <string.h>

void ow_begin(ow_workspace *workspace, int threads) {
    const char *objection = ow_processor_objection();
    workspace->error = objection ? ENOTSUP : 0;
    if (objection) ow_fail(&workspace->run, "%s", objection);
    workspace->run.threads = ow_min(threads > 0 ? threads : ow_default_threads(), OW_MOST_THREADS);
}

int ow_check_sizes(ow_run *run, const ow_port *port, const int64_t *shape) {
    for (int axis = 0; axis < port->rank; axis++) {
        const long long size = shape[axis], wanted = port->sizes[axis];
        if (size < 0)
            return ow_describe(run, "Input '%.200s' has the negative size %lld on axis %d.",
                               port->name, size, axis);
        if (wanted >= 0 && size != wanted)
            return ow_describe(run,
                               "Input '%.200s' has size %lld on axis %d, but the model takes %lld.",
                               port->name, size, axis, wanted);
    }
    return 0;
}

static bool is_dense(int rank, const int64_t *shape, const int64_t *strides) {
    for (int64_t axis = rank - 1, stride = 1; axis >= 0; stride *= shape[axis--])
        if (shape[axis] != 1 && strides[axis] != stride) return false;
    return true;
}

/* For elements at any address, which ow_copy may not read. Return the end of what was written. */
static char *gather_bytes(char *target, const char *source, int64_t element_bytes, int rank,
                          const int64_t *shape, const int64_t *strides) {
    if (rank == 0) return (char *)memcpy(target, source, element_bytes) + element_bytes;
    for (int64_t index = 0; index < *shape; index++)
        target = gather_bytes(target, source + index * *strides * element_bytes, element_bytes,
                              rank - 1, shape + 1, strides + 1);
    return target;
}

static void copy_to_dense(ow_run *run, const ow_port *port, const int64_t *shape, void *target,
                          const void *source, const int64_t *strides) {
    int64_t dense[OW_MOST_AXES];
    ow_dense_strides(port->rank, shape, dense);
    ow_chosen_variant()->copy(run, getDataTypeSize(port->type), port->rank, shape, target, dense,
                              source, strides);
}

void ow_bind_input(ow_workspace *workspace, int index, const void *data, const int64_t *shape,
                   const int64_t *strides) {
    ow_run *run = &workspace->run;
    const ow_port *port = &ow_model.inputs[index];
    if (ow_check_sizes(run, port, shape)) ow_escape(workspace);
    int64_t element_bytes = getDataTypeSize(port->type);
    int64_t bytes = ow_checked_bytes(run, element_bytes, port->rank, shape);
    if (bytes && !data) ow_fail(run, "The data of input '%.200s' is NULL.", port->name);
    bool aligned = (uintptr_t)data % element_bytes == 0;
    bool dense = !strides || is_dense(port->rank, shape, strides);
    if (!bytes || !aligned || !dense) {
        void *copy = ow_reserve(workspace, &workspace->input_copies[index], bytes, false);
        if (bytes && dense) memcpy(copy, data, bytes);
        else if (bytes && aligned) copy_to_dense(run, port, shape, copy, data, strides);
        else if (bytes) gather_bytes(copy, data, element_bytes, port->rank, shape, strides);
        data = copy;
    }
    workspace->inputs[index] = (ow_input){data, shape, port->partner >= 0 ? shape[2] : 0};
}

void ow_tick(ow_run *run, int call) {
    ow_workspace *workspace = (ow_workspace *)run;
    if (!workspace->profile) return;
    const int64_t now = ow_nanoseconds();
    workspace->profile[call] += now - workspace->last_tick;
    workspace->last_tick = now;
}

void ow_output(ow_run *run, int index, const void *data, const int64_t *shape,
               const int64_t *strides) {
    const ow_port *port = &ow_model.outputs[index];
    ow_view *view = &((ow_workspace *)run)->outputs[index];
    ow_checked_bytes(run, getDataTypeSize(port->type), port->rank, shape);
    view->data = data;
    for (int axis = 0; axis < port->rank; axis++) {
        view->shape[axis] = shape[axis];
        view->strides[axis] = strides[axis];
    }
}

void ow_copy_output(ow_workspace *workspace, int index, void *target) {
    const ow_port *port = &ow_model.outputs[index];
    const ow_view *view = &workspace->outputs[index];
    if (ow_tensor_bytes(1, port->rank, view->shape))
        copy_to_dense(&workspace->run, port, view->shape, target, view->data, view->strides);
}

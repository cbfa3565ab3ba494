/* The functions that ExecutionSession calls. A call has two steps, so that the session can make
 * the output arrays between them. Both return 0, or the error. */
#include "runtime/call.h"

ONNXWRIGHT_API ow_workspace *ow_session_open(void) { return ow_create_workspace(); }

ONNXWRIGHT_API void ow_session_close(ow_workspace *workspace) { ow_destroy_workspace(workspace); }

ONNXWRIGHT_API const char *ow_session_objection(void) { return ow_processor_objection(); }

ONNXWRIGHT_API const char *ow_session_message(ow_workspace *workspace) {
    return workspace->message;
}

ONNXWRIGHT_API int ow_session_own_caches(ow_workspace *workspace, int64_t max_length) {
    return ow_own_caches(workspace, max_length);
}

ONNXWRIGHT_API int64_t ow_session_length(ow_workspace *workspace) {
    return ow_cached_length(workspace);
}

ONNXWRIGHT_API int ow_session_rewind(ow_workspace *workspace, int64_t length) {
    return ow_rewind(workspace, length);
}

ONNXWRIGHT_API const char *ow_session_calls(void) { return ow_model.calls; }

/* Later calls add their times to `profile`, until that is NULL. */
ONNXWRIGHT_API void ow_session_profile(ow_workspace *workspace, int64_t *profile) {
    workspace->profile = profile;
}

/* Apart from its caller, whose variables a jump may spoil. */
__attribute__((noinline)) static void compute(ow_workspace *workspace, const int64_t *request,
                                              int64_t *shapes) {
    ow_begin(workspace, *request++);
    for (int index = 0; index < ow_model.input_count; index++) {
        if (!ow_is_passed(workspace, &ow_model.inputs[index])) continue;
        ow_bind_input(workspace, index, (const void *)(intptr_t)*request, request + 1, NULL);
        request += 1 + ow_model.inputs[index].rank;
    }
    ow_bind_caches(workspace);
    if (workspace->profile) workspace->last_tick = ow_nanoseconds();
    ow_chosen_variant()->graph(&workspace->run);
    for (int index = 0; index < ow_model.output_count; index++)
        for (int axis = 0; axis < ow_model.outputs[index].rank; axis++)
            if (ow_is_passed(workspace, &ow_model.outputs[index]))
                *shapes++ = workspace->outputs[index].shape[axis];
}

/* `request` holds the number of threads, then each dense input's address and shape. */
ONNXWRIGHT_API int ow_session_compute(ow_workspace *workspace, const int64_t *request,
                                      int64_t *shapes) {
    if (OW_ESCAPED(workspace)) return workspace->error;
    compute(workspace, request, shapes);
    return 0;
}

/* An output may be a view of an input, so those have to be there still. */
ONNXWRIGHT_API int ow_session_collect(ow_workspace *workspace, const int64_t *addresses) {
    if (OW_ESCAPED(workspace)) return workspace->error;
    for (int index = 0, passed = 0; index < ow_model.output_count; index++)
        if (ow_is_passed(workspace, &ow_model.outputs[index]))
            ow_copy_output(workspace, index, (void *)(intptr_t)addresses[passed++]);
    ow_keep_caches(workspace);
    return 0;
}

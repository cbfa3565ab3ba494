/* The functions that a C client calls. */
#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "runtime/call.h"

static atomic_int wanted_threads;
static pthread_mutex_t idle_lock = PTHREAD_MUTEX_INITIALIZER;
static ow_workspace *idle;

static void lock_idle(void) { pthread_mutex_lock(&idle_lock); }
static void unlock_idle(void) { pthread_mutex_unlock(&idle_lock); }

__attribute__((constructor)) static void survive_forks(void) {
    ow_at_fork(lock_idle, unlock_idle, unlock_idle);
}

static ow_workspace *pop_idle(void) {
    lock_idle();
    ow_workspace *workspace = idle;
    if (workspace) idle = workspace->next_idle;
    unlock_idle();
    return workspace;
}

static void push_idle(ow_workspace *workspace) {
    lock_idle();
    workspace->next_idle = idle;
    idle = workspace;
    unlock_idle();
}

__attribute__((destructor)) static void free_idle(void) {
    for (ow_workspace *workspace; (workspace = pop_idle());) ow_destroy_workspace(workspace);
}

static const char *type_name(OM_DATA_TYPE type) {
    static const char *const names[] = {"undefined", "f32", "ui8", "i8",  "ui16", "i16",  "i32",
                                        "i64",    "string", "i1",  "f16", "f64",  "ui32", "ui64"};
    return (size_t)type < sizeof names / sizeof *names ? names[type] : "another";
}

static int passed_ports(const ow_workspace *workspace, const ow_port *ports, int count) {
    int passed = 0;
    for (int index = 0; index < count; index++) passed += ow_is_passed(workspace, &ports[index]);
    return passed;
}

static void bind_inputs(ow_workspace *workspace, const OMTensorList *list) {
    ow_run *run = &workspace->run;
    if (!list) ow_fail(run, "The list of inputs is NULL.");
    const int count = passed_ports(workspace, ow_model.inputs, ow_model.input_count);
    if (omTensorListGetSize(list) != count)
        ow_fail(run, "The model takes %d input%s, but got %" PRId64 ".", count,
                count == 1 ? "" : "s", omTensorListGetSize(list));
    for (int index = 0, passed = 0; index < ow_model.input_count; index++) {
        const ow_port *port = &ow_model.inputs[index];
        if (!ow_is_passed(workspace, port)) continue;
        const OMTensor *tensor = omTensorListGetOmtByIndex(list, passed++);
        if (!tensor) ow_fail(run, "Input '%.200s' is NULL.", port->name);
        if (omTensorGetDataType(tensor) != port->type)
            ow_fail(run, "Input '%.200s' has type %s, but the model takes %s.", port->name,
                    type_name(omTensorGetDataType(tensor)), type_name(port->type));
        if (omTensorGetRank(tensor) != port->rank)
            ow_fail(run, "Input '%.200s' has rank %" PRId64 ", but the model takes rank %d.",
                    port->name, omTensorGetRank(tensor), port->rank);
        ow_bind_input(workspace, index, omTensorGetDataPtr(tensor), omTensorGetShape(tensor),
                      omTensorGetStrides(tensor));
    }
}

/* Return 0, or the error. */
static int compute(ow_workspace *workspace, const OMTensorList *inputs, OMTensor **outputs) {
    if (sigsetjmp(workspace->escape, 0)) return workspace->error;
    ow_begin(workspace, wanted_threads);
    bind_inputs(workspace, inputs);
    ow_bind_caches(workspace);
    ow_chosen_variant()->graph(&workspace->run);
    for (int index = 0, passed = 0; index < ow_model.output_count; index++) {
        const ow_port *port = &ow_model.outputs[index];
        if (!ow_is_passed(workspace, port)) continue;
        const int64_t *shape = workspace->outputs[index].shape;
        if (!(outputs[passed] = omTensorCreateEmpty(shape, port->rank, port->type)))
            ow_run_out_of_memory(workspace,
                                 ow_tensor_bytes(getDataTypeSize(port->type), port->rank, shape));
        ow_copy_output(workspace, index, omTensorGetDataPtr(outputs[passed++]));
    }
    ow_keep_caches(workspace);
    return 0;
}

/* Names come from the model, and their control characters could steer a terminal. */
static void complain(char *message) {
    for (unsigned char *at = (unsigned char *)message; *at; at++)
        if (*at < 0x20 || *at == 0x7f) *at = '?';
        else if (*at == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0) at[0] = at[1] = '?';
    fprintf(stderr, "%s: %s\n", ow_model.entry_points[ow_model.entry_point_count - 1], message);
}

static OMTensorList *list_of_nulls(int count) {
    OMTensor **nulls = calloc(count + 1, sizeof *nulls);
    OMTensorList *list = nulls ? omTensorListCreate(nulls, count) : NULL;
    free(nulls);
    return list;
}

static OMTensorList *run_in(ow_workspace *workspace, OMTensorList *inputs) {
    OMTensorList *outputs =
        workspace ? list_of_nulls(passed_ports(workspace, ow_model.outputs, ow_model.output_count))
                  : NULL;
    int error = ENOMEM;
    if (!outputs) complain((char[]){"There is not enough memory."});
    else if ((error = compute(workspace, inputs, omTensorListGetOmtArray(outputs))))
        complain(workspace->message);
    if (error) omTensorListDestroy(outputs);
    errno = error;
    return error ? NULL : outputs;
}

OMTensorList *run_main_graph(OMTensorList *inputs) {
    ow_workspace *workspace = pop_idle();
    if (!workspace) workspace = ow_create_workspace();
    OMTensorList *outputs = run_in(workspace, inputs);
    const int error = errno;
    if (workspace) push_idle(workspace);
    errno = error;
    return outputs;
}

static OMTensorList *run_stream(OnnxwrightStream *stream, OMTensorList *inputs) {
    return run_in(stream->state, inputs);
}

static int64_t stream_length(const OnnxwrightStream *stream) {
    return ow_cached_length(stream->state);
}

static int rewind_stream(OnnxwrightStream *stream, int64_t length) {
    return ow_rewind(stream->state, length);
}

static void destroy_stream(OnnxwrightStream *stream) {
    if (stream && stream->state) ow_destroy_workspace(stream->state);
    free(stream);
}

OnnxwrightStream *onnxwrightStreamCreate(int64_t max_length) {
    OnnxwrightStream *stream = malloc(sizeof *stream);
    if (stream)
        *stream = (OnnxwrightStream){run_stream, stream_length, rewind_stream, destroy_stream,
                                     ow_create_workspace()};
    const int error = stream && stream->state ? ow_own_caches(stream->state, max_length) : ENOMEM;
    if (error) destroy_stream(stream);
    errno = error;
    return error ? NULL : stream;
}

const char *const *omQueryEntryPoints(int64_t *count) {
    if (count) *count = ow_model.entry_point_count;
    return ow_model.entry_points;
}

static bool is_entry_point(const char *name) {
    for (int index = 0; name && index < ow_model.entry_point_count; index++)
        if (strcmp(name, ow_model.entry_points[index]) == 0) return true;
    return false;
}

const char *omInputSignature(const char *entry) {
    return is_entry_point(entry) ? ow_model.input_signature : NULL;
}

const char *omOutputSignature(const char *entry) {
    return is_entry_point(entry) ? ow_model.output_signature : NULL;
}

const char *omCompilationInfo(void) { return ow_model.record; }

const char *onnxwrightCpu(void) {
    const ow_variant *variant = ow_chosen_variant();
    return variant ? variant->name : NULL;
}

void onnxwrightSetThreads(int threads) { wanted_threads = threads; }

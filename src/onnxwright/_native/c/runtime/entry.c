/* What a C client calls, under the names that OW_DEFINE_MODEL gives it. */
#include <errno.h>
#include <string.h>

#include "runtime/call.h"

static atomic_int wanted_threads;
static atomic_flag idle_lock = ATOMIC_FLAG_INIT;
static ow_workspace *idle;

static void lock_idle(void) { ow_lock(&idle_lock); }
static void unlock_idle(void) { atomic_flag_clear(&idle_lock); }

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
    /* As the process ends, a thread that holds the lock may never let go. */
    if (atomic_flag_test_and_set(&idle_lock)) return;
    for (ow_workspace *next; idle; idle = next) next = idle->next_idle, ow_destroy_workspace(idle);
    unlock_idle();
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

/* The usual mistakes return their error instead of failing, which WebAssembly could not survive. */
static int bind_inputs(ow_workspace *workspace, const OMTensorList *list) {
    ow_run *run = &workspace->run;
    if (!list) return ow_describe(run, "The list of inputs is NULL.");
    const int count = passed_ports(workspace, ow_model.inputs, ow_model.input_count);
    if (omTensorListGetSize(list) != count)
        return ow_describe(run, "The model takes %d input%s, but got %lld.", count,
                           count == 1 ? "" : "s", (long long)omTensorListGetSize(list));
    for (int index = 0, passed = 0; index < ow_model.input_count; index++) {
        const ow_port *port = &ow_model.inputs[index];
        if (!ow_is_passed(workspace, port)) continue;
        const OMTensor *tensor = omTensorListGetOmtByIndex(list, passed++);
        if (!tensor) return ow_describe(run, "Input '%.200s' is NULL.", port->name);
        const OM_DATA_TYPE type = omTensorGetDataType(tensor);
        if (type != port->type)
            return ow_describe(run, "Input '%.200s' has type %s, but the model takes %s.",
                               port->name, type_name(type), type_name(port->type));
        if (omTensorGetRank(tensor) != port->rank)
            return ow_describe(run, "Input '%.200s' has rank %lld, but the model takes rank %d.",
                               port->name, (long long)omTensorGetRank(tensor), port->rank);
        if (ow_check_sizes(run, port, omTensorGetShape(tensor))) return workspace->error;
        ow_bind_input(workspace, index, omTensorGetDataPtr(tensor), omTensorGetShape(tensor),
                      omTensorGetStrides(tensor));
    }
    return 0;
}

/* Return 0, or the error. */
static int compute(ow_workspace *workspace, const OMTensorList *inputs, OMTensor **outputs) {
    if (OW_ESCAPED(workspace)) return workspace->error;
    ow_begin(workspace, wanted_threads);
    if (bind_inputs(workspace, inputs)) return workspace->error;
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
    if (!outputs) ow_complain((char[]){"There is not enough memory."});
    else if ((error = compute(workspace, inputs, omTensorListGetOmtArray(outputs))))
        ow_complain(workspace->message);
    if (error) omTensorListDestroy(outputs);
    errno = error;
    return error ? NULL : outputs;
}

OMTensorList *ow_run_main_graph(OMTensorList *inputs) {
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

OnnxwrightStream *ow_create_stream(int64_t max_length) {
    OnnxwrightStream *stream = malloc(sizeof *stream);
    if (stream)
        *stream = (OnnxwrightStream){run_stream, stream_length, rewind_stream, destroy_stream,
                                     ow_create_workspace()};
    const int error = stream && stream->state ? ow_own_caches(stream->state, max_length) : ENOMEM;
    if (error) destroy_stream(stream);
    errno = error;
    return error ? NULL : stream;
}

const char *const *ow_entry_points(int64_t *count) {
    if (count) *count = ow_model.entry_point_count;
    return ow_model.entry_points;
}

bool ow_is_entry_point(const char *name) {
    for (int index = 0; name && index < ow_model.entry_point_count; index++)
        if (strcmp(name, ow_model.entry_points[index]) == 0) return true;
    return false;
}

const char *ow_cpu(void) {
    const ow_variant *variant = ow_chosen_variant();
    return variant ? variant->name : NULL;
}

void ow_set_threads(int threads) { wanted_threads = threads; }

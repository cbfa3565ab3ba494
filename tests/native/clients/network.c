/* Calls the network of test_c_clients.py rightly and wrongly, and prints its output. */
#include <assert.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "model.h"

enum { BATCH = 3, AREA = 2 * 8 * 8, COUNT = BATCH * AREA };
static const int64_t SHAPE[] = {BATCH, 2, 8, 8};

static float pixel(int index) { return (index * 37 % 101 - 50) / 50.0f; }

/* Destroys `image`. */
static OMTensorList *call(OMTensor *image, int64_t second_row) {
    OMTensor *rows = omTensorCreateEmpty((int64_t[]){2}, 1, ONNX_TYPE_INT64);
    memcpy(omTensorGetDataPtr(rows), (int64_t[]){4, second_row}, omTensorGetBufferSize(rows));
    OMTensorList *inputs = omTensorListCreate((OMTensor *[]){image, rows}, 2);
    OMTensorList *outputs = run_main_graph_net(inputs);
    int error = errno;
    omTensorListDestroy(inputs);
    errno = error;
    return outputs;
}

static OMTensor *dense_image(void) {
    float *data = malloc(COUNT * sizeof *data);
    for (int index = 0; index < COUNT; index++) data[index] = pixel(index);
    return omTensorCreateWithOwnership(data, SHAPE, 4, ONNX_TYPE_FLOAT, true);
}

static void require_same(OMTensorList *expected, OMTensorList *got) {
    assert(got && omTensorListGetSize(got) == 1);
    OMTensor *a = omTensorListGetOmtByIndex(expected, 0), *b = omTensorListGetOmtArray(got)[0];
    assert(omTensorGetNumElems(a) == omTensorGetNumElems(b));
    const float *x = omTensorGetDataPtr(a), *y = omTensorGetDataPtr(b);
    for (int index = 0; index < omTensorGetNumElems(a); index++)
        assert(x[index] - y[index] < 1e-6f && y[index] - x[index] < 1e-6f);
    omTensorListDestroy(got);
}

static void require_refused(OMTensorList *outputs) { assert(!outputs && errno == EINVAL); }

static void try_layouts(OMTensorList *expected) {
    static _Alignas(4) char bytes[8 * COUNT + 1];
    for (int shift = 0; shift < 2; shift++) {
        for (int step = -2; step <= 1; step += 3) {
            char *first = bytes + shift + (step < 0 ? 8 * (COUNT - 1) : 0);
            for (int index = 0; index < COUNT; index++)
                memcpy(first + 4 * step * index, &(float){pixel(index)}, 4);
            OMTensor *image = omTensorCreate(first, SHAPE, 4, ONNX_TYPE_FLOAT);
            int64_t strides[] = {4 * AREA * step, 4 * 64 * step, 4 * 8 * step, 4 * step};
            omTensorSetStridesWithPyArrayStrides(image, strides);
            assert(omTensorGetStrides(image)[3] == step && !omTensorGetOwning(image));
            require_same(expected, call(image, -1));
        }
    }
}

static void try_mistakes(void) {
    require_refused(run_main_graph(NULL));
    OMTensorList *none = omTensorListCreate(NULL, 0);
    require_refused(run_main_graph(none));
    assert(!omTensorListGetOmtByIndex(none, 0));
    omTensorListDestroyShallow(none);
    require_refused(call(NULL, 0));
    require_refused(call(omTensorCreateEmpty(SHAPE, 4, ONNX_TYPE_DOUBLE), 0));
    require_refused(call(omTensorCreateEmpty(SHAPE, 3, ONNX_TYPE_FLOAT), 0));
    require_refused(call(omTensorCreateEmpty((int64_t[]){1, 2, 8, 7}, 4, ONNX_TYPE_FLOAT), 0));
    require_refused(call(omTensorCreate(NULL, SHAPE, 4, ONNX_TYPE_FLOAT), 0));
    require_refused(call(dense_image(), 20));
    assert(!omTensorCreateEmpty((int64_t[]){INT64_MAX, 4}, 2, ONNX_TYPE_FLOAT));
}

static void *repeat(void *expected) {
    for (int round = 0; round < 5; round++) require_same(expected, call(dense_image(), -1));
    return NULL;
}

int main(void) {
    int64_t count;
    const char *const *entries = omQueryEntryPoints_net(&count);
    assert(count == 2 && !strcmp(entries[1], "run_main_graph_net") && !entries[2]);
    assert(strstr(omInputSignature(entries[0]), "[-1, 2, 8, 8]") && !omOutputSignature("other"));
    assert(strstr(omCompilationInfo(), "\"format\": 2"));

    onnxwrightSetThreads(3);
    OMTensorList *expected = call(dense_image(), -1);
    if (!expected) return errno == ENOTSUP ? 7 : 1;
    try_layouts(expected);
    try_mistakes();
    pthread_t threads[3];
    for (int index = 0; index < 3; index++) pthread_create(&threads[index], NULL, repeat, expected);
    for (int index = 0; index < 3; index++) pthread_join(threads[index], NULL);

    OMTensor *output = omTensorListGetOmtByIndex(expected, 0);
    assert(omTensorGetDataType(output) == ONNX_TYPE_FLOAT && omTensorGetRank(output) == 4);
    for (int index = 0; index < omTensorGetNumElems(output); index++)
        printf("%.9g\n", ((float *)omTensorGetDataPtr(output))[index]);
    omTensorListDestroy(expected);
}

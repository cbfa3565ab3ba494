/* Feeds a decoder the tokens 1 2 3, 9, and after rewinding, 4. Prints the last logits. */
#include <errno.h>
#include <stdio.h>

#include "onnxwright.h"

static OMTensorList *step(OnnxwrightStream *stream, int64_t *ids, int64_t count) {
    static int64_t ones[] = {1, 1, 1, 1, 1, 1, 1, 1};
    OMTensor *tensors[] = {
        omTensorCreate(ids, (int64_t[]){1, count}, 2, ONNX_TYPE_INT64),
        omTensorCreate(ones, (int64_t[]){1, stream->length(stream) + count}, 2, ONNX_TYPE_INT64),
    };
    OMTensorList *inputs = omTensorListCreate(tensors, 2), *outputs = stream->run(stream, inputs);
    omTensorListDestroy(inputs);
    return outputs;
}

int main(void) {
    OnnxwrightStream *stream = onnxwrightStreamCreate(4);
    omTensorListDestroy(step(stream, (int64_t[]){1, 2, 3}, 3));
    omTensorListDestroy(step(stream, (int64_t[]){9}, 1));
    if (step(stream, (int64_t[]){9}, 1) || stream->length(stream) != 4) return 1;
    if (stream->rewind(stream, 5) != EINVAL || stream->rewind(stream, 3)) return 2;
    OMTensorList *outputs = step(stream, (int64_t[]){4}, 1);
    if (omTensorListGetSize(outputs) != 1) return 3;
    OMTensor *logits = omTensorListGetOmtByIndex(outputs, 0);
    for (int64_t i = 0; i < omTensorGetNumElems(logits); i++)
        printf("%.9g\n", ((float *)omTensorGetDataPtr(logits))[i]);
    omTensorListDestroy(outputs);
    stream->destroy(stream);
}

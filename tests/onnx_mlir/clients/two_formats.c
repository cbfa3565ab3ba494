/* The library that is linked first supplies the tensor functions. */
#include <errno.h>

#include "onnxwright.h"

ONNXWRIGHT_DECLARE_MODEL(_layer);
ONNXWRIGHT_DECLARE_MODEL(_model);

int main(void) {
    OMTensor *x = omTensorCreate((float[]){1, 2, 3}, (int64_t[]){1, 3}, 2, ONNX_TYPE_FLOAT);
    OMTensor *n = omTensorCreate((int64_t[]){1}, (int64_t[]){1}, 1, ONNX_TYPE_INT64);
    const bool old_ran = run_main_graph_layer(omTensorListCreate((OMTensor *[]){x, n}, 2));
    const bool new_ran = run_main_graph_model(omTensorListCreate(&x, 1));
    return old_ran == new_ran ? 1 : old_ran && errno != EINVAL ? 2 : 0;
}

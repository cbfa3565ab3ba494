#include <stdio.h>

#include "onnxwright.h"

ONNXWRIGHT_DECLARE_MODEL(_first);
ONNXWRIGHT_DECLARE_MODEL(_second_v2);

int main(void) {
    float x = 5;
    int64_t shape[] = {1};
    OMTensor *tensor = omTensorCreate(&x, shape, 1, ONNX_TYPE_FLOAT);
    OMTensorList *inputs = omTensorListCreate(&tensor, 1);
    OMTensorList *between = run_main_graph_first(inputs);
    OMTensorList *outputs = run_main_graph_second_v2(between);
    printf("%g\n%s\n%s\n", *(float *)omTensorGetDataPtr(omTensorListGetOmtByIndex(outputs, 0)),
           omOutputSignature_first("run_main_graph"),
           omOutputSignature_second_v2("run_main_graph"));
    omTensorListDestroy(inputs);
    omTensorListDestroy(between);
    omTensorListDestroy(outputs);
    return 0;
}

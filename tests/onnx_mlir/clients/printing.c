#include "onnxwright.h"

int main(void) {
    OMTensor **array = malloc(2 * sizeof *array);
    uint16_t halves[] = {0x3c00, 0xc100, 0x7c00, 0x03ff};
    array[0] = omTensorCreate(halves, (int64_t[]){2, 2}, 2, ONNX_TYPE_FLOAT16);
    array[1] = omTensorCreate((int64_t[]){-7}, NULL, 0, ONNX_TYPE_INT64);
    OMTensorList *list = omTensorListCreateWithOwnership(array, 2, true);
    omTensorSetStrides(array[0], (int64_t[]){1, 2});
    omTensorPrint("100% %t%d%e unseen", array[0]);
    omTensorPrint("scalar:", array[1]);
    omTensorListDestroy(list);
    return OM_DATA_TYPE_SIZE[ONNX_TYPE_FLOAT16] != 2;
}

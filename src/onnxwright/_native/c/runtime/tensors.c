/* OMTensor and OMTensorList. One library's functions may be given another's tensors, so the two
 * layouts change only with the format version. */
#include <errno.h>
#include <string.h>

#include "runtime/call.h"

struct OMTensor {
    void *data;
    int64_t rank, owning;
    OM_DATA_TYPE type;
    bool strides_were_set;
    int64_t shape[]; /* The strides follow it. */
};

struct OMTensorList {
    int64_t size;
    OMTensor *tensors[];
};

static void *refuse(int error) {
    errno = error;
    return NULL;
}

OMTensor *omTensorCreateWithOwnership(void *data, const int64_t *shape, int64_t rank,
                                      OM_DATA_TYPE type, int64_t owning) {
    if (rank < 0 || rank > INT16_MAX || (rank && !shape) ||
        ow_tensor_bytes(ow_max(getDataTypeSize(type), 1), rank, shape) < 0)
        return refuse(EINVAL);
    OMTensor *tensor = malloc(sizeof *tensor + 2 * rank * sizeof(int64_t));
    if (!tensor) return refuse(ENOMEM);
    *tensor = (OMTensor){.data = data, .rank = rank, .owning = owning, .type = type};
    omTensorSetShape(tensor, shape);
    return tensor;
}

OMTensor *omTensorCreate(void *data, const int64_t *shape, int64_t rank, OM_DATA_TYPE type) {
    return omTensorCreateWithOwnership(data, shape, rank, type, false);
}

OMTensor *omTensorCreateEmpty(const int64_t *shape, int64_t rank, OM_DATA_TYPE type) {
    if (!getDataTypeSize(type)) return refuse(EINVAL);
    OMTensor *tensor = omTensorCreateWithOwnership(NULL, shape, rank, type, true);
    if (!tensor) return NULL;
    tensor->data = malloc(ow_max(omTensorGetBufferSize(tensor), 1));
    if (tensor->data) return tensor;
    free(tensor);
    return refuse(ENOMEM);
}

void omTensorDestroy(OMTensor *tensor) {
    if (tensor && tensor->owning) free(tensor->data);
    free(tensor);
}

void *omTensorGetDataPtr(const OMTensor *tensor) { return tensor->data; }
void *omTensorGetAllocatedPtr(const OMTensor *tensor) { return tensor->data; }
const int64_t *omTensorGetShape(const OMTensor *tensor) { return tensor->shape; }
const int64_t *omTensorGetStrides(const OMTensor *tensor) { return tensor->shape + tensor->rank; }
OM_DATA_TYPE omTensorGetDataType(const OMTensor *tensor) { return tensor->type; }
int64_t omTensorGetRank(const OMTensor *tensor) { return tensor->rank; }
int64_t omTensorGetOwning(const OMTensor *tensor) { return tensor->owning; }

int64_t omTensorGetNumElems(const OMTensor *tensor) {
    return ow_tensor_bytes(1, tensor->rank, tensor->shape);
}

int64_t omTensorGetBufferSize(const OMTensor *tensor) {
    return ow_tensor_bytes(getDataTypeSize(tensor->type), tensor->rank, tensor->shape);
}

void omTensorSetShape(OMTensor *tensor, const int64_t *shape) {
    for (int64_t axis = 0; axis < tensor->rank; axis++) tensor->shape[axis] = shape[axis];
    if (!tensor->strides_were_set)
        ow_dense_strides(tensor->rank, tensor->shape, tensor->shape + tensor->rank);
}

static void set_strides(OMTensor *tensor, const int64_t *strides, int64_t unit) {
    for (int64_t axis = 0; axis < tensor->rank; axis++)
        tensor->shape[tensor->rank + axis] = strides[axis] / unit;
    tensor->strides_were_set = true;
}

void omTensorSetStrides(OMTensor *tensor, const int64_t *strides) {
    set_strides(tensor, strides, 1);
}

void omTensorSetStridesWithPyArrayStrides(OMTensor *tensor, const int64_t *strides) {
    set_strides(tensor, strides, ow_max(getDataTypeSize(tensor->type), 1));
}

void omTensorSetDataType(OMTensor *tensor, OM_DATA_TYPE type) { tensor->type = type; }
void omTensorSetOwning(OMTensor *tensor, int64_t owning) { tensor->owning = owning; }

OMTensorList *omTensorListCreate(OMTensor **tensors, int64_t count) {
    if (count < 0 || count > INT32_MAX || (count && !tensors)) return refuse(EINVAL);
    OMTensorList *list = malloc(sizeof *list + count * sizeof *tensors);
    if (!list) return refuse(ENOMEM);
    list->size = count;
    if (count) memcpy(list->tensors, tensors, count * sizeof *tensors);
    return list;
}

void omTensorListDestroy(OMTensorList *list) {
    for (int64_t index = 0; list && index < list->size; index++)
        omTensorDestroy(list->tensors[index]);
    free(list);
}

void omTensorListDestroyShallow(OMTensorList *list) { free(list); }
OMTensor **omTensorListGetOmtArray(const OMTensorList *list) { return (OMTensor **)list->tensors; }
int64_t omTensorListGetSize(const OMTensorList *list) { return list->size; }

OMTensor *omTensorListGetOmtByIndex(const OMTensorList *list, int64_t index) {
    return list && index >= 0 && index < list->size ? list->tensors[index] : NULL;
}

/* OMTensor and OMTensorList. They have onnx-mlir's layouts, and each array is an allocation of its
 * own, because a client may make and free them with its own copy of these functions. */
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#define ONNXWRIGHT_SIZES_LINKAGE ONNXWRIGHT_API
#include "onnxwright.h"

struct OMTensor {
    void *allocation, *data;
    int64_t strides_were_set; /* An offset in onnx-mlir, which sets it to 0 and never reads it. */
    int64_t *shape, *strides;
    int64_t rank;
    OM_DATA_TYPE type;
    int64_t owning;
};

struct OMTensorList {
    OMTensor **tensors;
    int64_t size;
    int64_t owns_array; /* For early releases of onnx-mlir. The lists of later ones lack it. */
};

const char *const OM_DATA_TYPE_NAME[] = {
    "undefined", "float",    "uint8_t",        "int8_t",          "uint16_t", "int16_t",
    "int32_t",   "int64_t",  "const char *",   "_Bool",           "_Float16", "double",
    "uint32_t",  "uint64_t", "_Complex float", "_Complex double", "__bf16"};

static void *refuse(int error) {
    errno = error;
    return NULL;
}

static int64_t at_least_one(int64_t number) { return number > 1 ? number : 1; }

/* NULL only if memory is short, even for no bytes. */
static void *allocate(int64_t bytes) {
    return (uint64_t)bytes > SIZE_MAX / 2 ? NULL : malloc((size_t)at_least_one(bytes));
}

/* -1 if a size is negative, or if the sizes but for zeros are too large to multiply. */
static int64_t count_bytes(int64_t element_bytes, int64_t rank, const int64_t *shape) {
    int64_t bytes = element_bytes;
    bool empty = false;
    for (int64_t axis = 0; axis < rank; axis++) {
        if (shape[axis] < 0 || bytes > INT64_MAX / 4 / at_least_one(shape[axis])) return -1;
        bytes *= at_least_one(shape[axis]);
        empty |= shape[axis] == 0;
    }
    return empty ? 0 : bytes;
}

OMTensor *omTensorCreateWithOwnership(void *data, const int64_t *shape, int64_t rank,
                                      OM_DATA_TYPE type, int64_t owning) {
    if (rank < 0 || rank > INT16_MAX || (rank && !shape) ||
        count_bytes(at_least_one(getDataTypeSize(type)), rank, shape) < 0)
        return refuse(EINVAL);
    OMTensor *tensor = malloc(sizeof *tensor);
    if (!tensor) return refuse(ENOMEM);
    *tensor = (OMTensor){.allocation = data, .data = data, .rank = rank, .type = type};
    tensor->shape = allocate(rank * sizeof(int64_t));
    tensor->strides = allocate(rank * sizeof(int64_t));
    if (!tensor->shape || !tensor->strides) {
        omTensorDestroy(tensor);
        return refuse(ENOMEM);
    }
    tensor->owning = owning;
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
    tensor->allocation = tensor->data = allocate(omTensorGetBufferSize(tensor));
    if (tensor->data) return tensor;
    omTensorDestroy(tensor);
    return refuse(ENOMEM);
}

void omTensorDestroy(OMTensor *tensor) {
    if (!tensor) return;
    if (tensor->owning) free(tensor->allocation);
    free(tensor->shape);
    free(tensor->strides);
    free(tensor);
}

void *omTensorGetDataPtr(const OMTensor *tensor) { return tensor->data; }
void *omTensorGetAllocatedPtr(const OMTensor *tensor) { return tensor->allocation; }
const int64_t *omTensorGetShape(const OMTensor *tensor) { return tensor->shape; }
const int64_t *omTensorGetStrides(const OMTensor *tensor) { return tensor->strides; }
OM_DATA_TYPE omTensorGetDataType(const OMTensor *tensor) { return tensor->type; }
int64_t omTensorGetRank(const OMTensor *tensor) { return tensor->rank; }
int64_t omTensorGetOwning(const OMTensor *tensor) { return tensor->owning; }

int64_t omTensorGetNumElems(const OMTensor *tensor) {
    return count_bytes(1, tensor->rank, tensor->shape);
}

int64_t omTensorGetBufferSize(const OMTensor *tensor) {
    return count_bytes(getDataTypeSize(tensor->type), tensor->rank, tensor->shape);
}

void omTensorSetShape(OMTensor *tensor, const int64_t *shape) {
    uint64_t stride = 1;
    for (int64_t axis = tensor->rank - 1; axis >= 0; stride *= (uint64_t)shape[axis--]) {
        tensor->shape[axis] = shape[axis];
        if (!tensor->strides_were_set) tensor->strides[axis] = (int64_t)stride;
    }
}

static void set_strides(OMTensor *tensor, const int64_t *strides, int64_t unit) {
    for (int64_t axis = 0; axis < tensor->rank; axis++)
        tensor->strides[axis] = strides[axis] / unit;
    tensor->strides_were_set = true;
}

void omTensorSetStrides(OMTensor *tensor, const int64_t *strides) {
    set_strides(tensor, strides, 1);
}

void omTensorSetStridesWithPyArrayStrides(OMTensor *tensor, const int64_t *strides) {
    set_strides(tensor, strides, at_least_one(getDataTypeSize(tensor->type)));
}

void omTensorSetDataType(OMTensor *tensor, OM_DATA_TYPE type) { tensor->type = type; }
void omTensorSetOwning(OMTensor *tensor, int64_t owning) { tensor->owning = owning; }

static const char *type_name(OM_DATA_TYPE type) {
    return OM_DATA_TYPE_NAME[(size_t)type <= ONNX_TYPE_LAST ? type : ONNX_TYPE_UNDEFINED];
}

static double float16_value(uint16_t bits) {
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    const double size = exponent == 31 ? (fraction ? NAN : INFINITY)
                        : exponent     ? (1024 + fraction) * 0x1p-25 * (1L << exponent)
                                       : fraction * 0x1p-24;
    return bits >> 15 ? -size : size;
}

static void print_element(const OMTensor *tensor, int64_t index) {
#define AS(element) ((element const *)tensor->data)[index]
    switch (tensor->type) {
    case ONNX_TYPE_FLOAT16: printf("%f", float16_value(AS(uint16_t))); break;
    case ONNX_TYPE_FLOAT: printf("%f", AS(float)); break;
    case ONNX_TYPE_DOUBLE: printf("%f", AS(double)); break;
    case ONNX_TYPE_INT8: printf("%d", AS(int8_t)); break;
    case ONNX_TYPE_INT16: printf("%d", AS(int16_t)); break;
    case ONNX_TYPE_INT32: printf("%lld", (long long)AS(int32_t)); break;
    case ONNX_TYPE_INT64: printf("%lld", (long long)AS(int64_t)); break;
    case ONNX_TYPE_BOOL:
    case ONNX_TYPE_UINT8: printf("%d", AS(uint8_t)); break;
    case ONNX_TYPE_UINT16: printf("%d", AS(uint16_t)); break;
    case ONNX_TYPE_UINT32: printf("%lld", (long long)AS(uint32_t)); break;
    case ONNX_TYPE_UINT64: printf("%llu", (unsigned long long)AS(uint64_t)); break;
    case ONNX_TYPE_STRING: printf("%s", AS(char *)); break;
    default: printf("?");
    }
#undef AS
}

static void print_axes_from(const OMTensor *tensor, int64_t axis, int64_t first) {
    if (axis == tensor->rank) {
        print_element(tensor, first);
        return;
    }
    printf("[");
    for (int64_t index = 0; index < tensor->shape[axis]; index++) {
        if (index) printf(", ");
        print_axes_from(tensor, axis + 1, first + index * tensor->strides[axis]);
    }
    printf("]");
}

static void print_data(const OMTensor *tensor) {
    printf("\tdata: (");
    print_axes_from(tensor, 0, 0);
    printf(")\n");
}

static void print_type(const OMTensor *tensor) {
    for (int64_t axis = 0; axis < tensor->rank; axis++)
        printf("%lldx", (long long)tensor->shape[axis]);
    printf("%s", type_name(tensor->type));
}

static void print_numbers(const char *label, int64_t count, const int64_t *numbers) {
    printf("\t%s: ", label);
    for (int64_t index = 0; index < count; index++) printf("[%lld]", (long long)numbers[index]);
    printf("\n");
}

static void print_summary(const OMTensor *tensor) {
    printf("\trank = %lld\n\tdataType = %s\n\tnumElems = %lld\n", (long long)tensor->rank,
           type_name(tensor->type), (long long)omTensorGetNumElems(tensor));
    print_numbers("shape", tensor->rank, tensor->shape);
    print_numbers("strides", tensor->rank, tensor->strides);
    printf("\ttype: ");
    print_type(tensor);
    printf("\n");
}

void omTensorPrint(const char *format, const OMTensor *tensor) {
    bool shown = false;
    for (const char *at = format; *at; at++) {
        if (*at != '%' || !at[1] || !strchr("tsde", at[1])) {
            putchar(*at);
            continue;
        }
        if (*++at == 'e') return;
        (*at == 't' ? print_type : *at == 's' ? print_summary : print_data)(tensor);
        shown = true;
    }
    if (!shown) omTensorPrint("\n%s%d\n", tensor);
}

void omInstrumentPrint(void) {}

/* A list of library format 1, which had 64-bit pointers, begins with its size. No array has so low
 * an address. */
static bool is_readable(const OMTensorList *list) {
    static bool told;
    if (!list) return false;
    if (sizeof(void *) < 8 || (uintptr_t)list->tensors > UINT16_MAX) return true;
    if (!told)
        fputs("A library of format 1 made these tensors, and one of format 2 cannot read them."
              " Compile both models again with one version of onnxwright.\n", stderr);
    told = true;
    errno = EINVAL;
    return false;
}

OMTensorList *omTensorListCreate(OMTensor **tensors, int64_t count) {
    if (count < 0 || count > INT32_MAX || (count && !tensors)) return refuse(EINVAL);
    OMTensorList *list = malloc(sizeof *list);
    OMTensor **array = list ? allocate(count * sizeof *array) : NULL;
    if (!array) {
        free(list);
        return refuse(ENOMEM);
    }
    for (int64_t index = 0; index < count; index++) array[index] = tensors[index];
    *list = (OMTensorList){.tensors = array, .size = count, .owns_array = true};
    return list;
}

OMTensorList *omTensorListCreateWithOwnership(OMTensor **tensors, int64_t count, int64_t owning) {
    OMTensorList *list = omTensorListCreate(tensors, count);
    if (list && owning && tensors) {
        free(list->tensors);
        list->tensors = tensors;
    }
    return list;
}

void omTensorListDestroy(OMTensorList *list) {
    for (int64_t index = 0; index < omTensorListGetSize(list); index++)
        omTensorDestroy(list->tensors[index]);
    omTensorListDestroyShallow(list);
}

void omTensorListDestroyShallow(OMTensorList *list) {
    free(omTensorListGetOmtArray(list));
    free(list);
}

OMTensor **omTensorListGetOmtArray(const OMTensorList *list) {
    return is_readable(list) ? list->tensors : NULL;
}

int64_t omTensorListGetSize(const OMTensorList *list) {
    return is_readable(list) ? list->size : -1;
}

OMTensor *omTensorListGetOmtByIndex(const OMTensorList *list, int64_t index) {
    return index >= 0 && index < omTensorListGetSize(list) ? list->tensors[index] : NULL;
}

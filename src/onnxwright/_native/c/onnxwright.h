/* The interface of a library that `onnxwright compile` has built. It follows onnx-mlir's. */
#ifndef ONNXWRIGHT_H
#define ONNXWRIGHT_H

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

#if defined(ONNXWRIGHT_BUILDS_DLL)
#define ONNXWRIGHT_API __declspec(dllexport)
#elif defined(ONNXWRIGHT_BUILDS_OBJECT) /* A program may hold the objects of several models. */
#define ONNXWRIGHT_API __attribute__((visibility("default"), weak))
#elif defined(_WIN32)
#define ONNXWRIGHT_API
#else
#define ONNXWRIGHT_API __attribute__((visibility("default")))
#endif

#ifdef __cplusplus
#define ONNXWRIGHT_EXTERN extern "C" ONNXWRIGHT_API
#else
#define ONNXWRIGHT_EXTERN extern ONNXWRIGHT_API
#endif

/* ONNX's numbers. No model takes or returns the last three, or strings. */
typedef enum OM_DATA_TYPE {
    ONNX_TYPE_UNDEFINED,
    ONNX_TYPE_FLOAT,
    ONNX_TYPE_UINT8,
    ONNX_TYPE_INT8,
    ONNX_TYPE_UINT16,
    ONNX_TYPE_INT16,
    ONNX_TYPE_INT32,
    ONNX_TYPE_INT64,
    ONNX_TYPE_STRING,
    ONNX_TYPE_BOOL,
    ONNX_TYPE_FLOAT16,
    ONNX_TYPE_DOUBLE,
    ONNX_TYPE_UINT32,
    ONNX_TYPE_UINT64,
    ONNX_TYPE_COMPLEX64,
    ONNX_TYPE_COMPLEX128,
    ONNX_TYPE_BFLOAT16,
    ONNX_TYPE_LAST = ONNX_TYPE_BFLOAT16
} OM_DATA_TYPE;

typedef struct OMTensor OMTensor;
typedef struct OMTensorList OMTensorList;

ONNXWRIGHT_EXTERN const char *const OM_DATA_TYPE_NAME[];

/* The bytes of one element, or 0 if the type has no fixed size. A client has its own copy, unless
 * it was built with onnx-mlir's header. */
#ifndef ONNXWRIGHT_SIZES_LINKAGE
#define ONNXWRIGHT_SIZES_LINKAGE static
#endif
ONNXWRIGHT_SIZES_LINKAGE const int OM_DATA_TYPE_SIZE[] = {0, 4, 1, 1, 2, 2, 4,  8, 0,
                                                          1, 2, 8, 4, 8, 8, 16, 2};

static inline int64_t getDataTypeSize(OM_DATA_TYPE type) {
    return (size_t)type <= ONNX_TYPE_LAST ? OM_DATA_TYPE_SIZE[type] : 0;
}

/* A new tensor has a copy of the shape, and row-major strides. It is NULL, with errno set, if the
 * shape is impossible or memory is short. Destroying a tensor frees its data only if it owns it,
 * which an empty one and a model's output do. */
ONNXWRIGHT_EXTERN OMTensor *omTensorCreate(void *data, const int64_t *shape, int64_t rank,
                                           OM_DATA_TYPE type);
ONNXWRIGHT_EXTERN OMTensor *omTensorCreateWithOwnership(void *data, const int64_t *shape,
                                                        int64_t rank, OM_DATA_TYPE type,
                                                        int64_t owning);
ONNXWRIGHT_EXTERN OMTensor *omTensorCreateEmpty(const int64_t *shape, int64_t rank,
                                                OM_DATA_TYPE type);
ONNXWRIGHT_EXTERN void omTensorDestroy(OMTensor *tensor);

ONNXWRIGHT_EXTERN void *omTensorGetDataPtr(const OMTensor *tensor);
/* What to pass to free() after taking the ownership away. */
ONNXWRIGHT_EXTERN void *omTensorGetAllocatedPtr(const OMTensor *tensor);
ONNXWRIGHT_EXTERN const int64_t *omTensorGetShape(const OMTensor *tensor);
/* Strides count elements. */
ONNXWRIGHT_EXTERN const int64_t *omTensorGetStrides(const OMTensor *tensor);
ONNXWRIGHT_EXTERN OM_DATA_TYPE omTensorGetDataType(const OMTensor *tensor);
ONNXWRIGHT_EXTERN int64_t omTensorGetBufferSize(const OMTensor *tensor);
ONNXWRIGHT_EXTERN int64_t omTensorGetRank(const OMTensor *tensor);
ONNXWRIGHT_EXTERN int64_t omTensorGetNumElems(const OMTensor *tensor);
ONNXWRIGHT_EXTERN int64_t omTensorGetOwning(const OMTensor *tensor);

/* Strides that were never set follow the shape. */
ONNXWRIGHT_EXTERN void omTensorSetShape(OMTensor *tensor, const int64_t *shape);
ONNXWRIGHT_EXTERN void omTensorSetStrides(OMTensor *tensor, const int64_t *strides);
/* These strides count bytes, and have to be whole elements. */
ONNXWRIGHT_EXTERN void omTensorSetStridesWithPyArrayStrides(OMTensor *tensor,
                                                            const int64_t *strides);
ONNXWRIGHT_EXTERN void omTensorSetDataType(OMTensor *tensor, OM_DATA_TYPE type);
ONNXWRIGHT_EXTERN void omTensorSetOwning(OMTensor *tensor, int64_t owning);

/* To stdout. In `format`, %t is the type, %s a summary, %d the data and %e the end. With none of
 * them, the summary and the data follow the text. */
ONNXWRIGHT_EXTERN void omTensorPrint(const char *format, const OMTensor *tensor);
/* Nothing is instrumented, but some releases of onnx-mlir load no library without this. */
ONNXWRIGHT_EXTERN void omInstrumentPrint(void);

/* A list has its own copy of the pointers. Only the shallow destroy spares the tensors. */
ONNXWRIGHT_EXTERN OMTensorList *omTensorListCreate(OMTensor **tensors, int64_t count);
/* With `owning`, the list takes the array itself, and frees it. */
ONNXWRIGHT_EXTERN OMTensorList *omTensorListCreateWithOwnership(OMTensor **tensors, int64_t count,
                                                                int64_t owning);
ONNXWRIGHT_EXTERN void omTensorListDestroy(OMTensorList *list);
ONNXWRIGHT_EXTERN void omTensorListDestroyShallow(OMTensorList *list);
ONNXWRIGHT_EXTERN OMTensor **omTensorListGetOmtArray(const OMTensorList *list);
ONNXWRIGHT_EXTERN int64_t omTensorListGetSize(const OMTensorList *list);
/* NULL if there is no such tensor. */
ONNXWRIGHT_EXTERN OMTensor *omTensorListGetOmtByIndex(const OMTensorList *list, int64_t index);

/* One sequence of a decoder, with the cache that it owns. One thread at a time may use it. Its
 * functions are members, so that they are those of its own library.
 *
 * run      As run_main_graph, but the lists leave out the caches. A failure changes nothing.
 * length   The tokens in the cache.
 * rewind   Forget all but the first `length` tokens; 0 resets. Returns 0, EINVAL if there are not
 *          so many, or ENOTSUP if the model does more to its cache than append to it. */
typedef struct OnnxwrightStream {
    OMTensorList *(*run)(struct OnnxwrightStream *stream, OMTensorList *inputs);
    int64_t (*length)(const struct OnnxwrightStream *stream);
    int (*rewind)(struct OnnxwrightStream *stream, int64_t length);
    void (*destroy)(struct OnnxwrightStream *stream);
    void *state;
} OnnxwrightStream;

/* A model's own functions. Each also exists with `_TAG` after its name, which
 * ONNXWRIGHT_DECLARE_MODEL(_TAG) declares. No string that they return is to be freed.
 *
 * run_main_graph        The outputs, for the caller to destroy. Any number of threads may call it.
 *                       On failure it prints why to stderr, returns NULL and sets errno: to EINVAL
 *                       for a wrong input, to ENOMEM, or to ENOTSUP on an unfit processor.
 * omQueryEntryPoints    The names of run_main_graph, then NULL. `count` may be NULL.
 * omInputSignature      JSON, or NULL if there is no such entry point. So is omOutputSignature.
 * omCompilationInfo     JSON that says how the library was built.
 * onnxwrightCpu         The instruction set in use, or NULL if none fits: the library's best that
 *                       this processor has, and no better than $ONNXWRIGHT_CPU.
 * onnxwrightSetThreads  How many threads a later call may use. 0 restores the default, which is
 *                       $ONNXWRIGHT_THREADS or else the usable cores.
 * onnxwrightStreamCreate  A stream of up to `max_length` tokens, or 32,768 for 0. NULL with errno
 *                       set to EINVAL if the model has no cache, or to ENOMEM. */
#define ONNXWRIGHT_DECLARE_MODEL(suffix)                                             \
    ONNXWRIGHT_EXTERN OMTensorList *run_main_graph##suffix(OMTensorList *inputs);    \
    ONNXWRIGHT_EXTERN const char *const *omQueryEntryPoints##suffix(int64_t *count); \
    ONNXWRIGHT_EXTERN const char *omInputSignature##suffix(const char *entry);       \
    ONNXWRIGHT_EXTERN const char *omOutputSignature##suffix(const char *entry);      \
    ONNXWRIGHT_EXTERN const char *omCompilationInfo##suffix(void);                   \
    ONNXWRIGHT_EXTERN const char *onnxwrightCpu##suffix(void);                       \
    ONNXWRIGHT_EXTERN void onnxwrightSetThreads##suffix(int threads);                \
    ONNXWRIGHT_EXTERN OnnxwrightStream *onnxwrightStreamCreate##suffix(int64_t max_length)

ONNXWRIGHT_DECLARE_MODEL();

#endif

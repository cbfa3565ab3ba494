/* What the generated interface file tells the runtime about its model. */
#ifndef OW_INTERFACE_H
#define OW_INTERFACE_H

#include "onnxwright.h"
#include "runtime.h"

typedef struct {
    const char *name;
    OM_DATA_TYPE type;
    int rank;
    const int64_t *sizes; /* -1 where any size will do. */
    int partner; /* For a decoder's cache, its index among the ports of the other side, or -1. */
} ow_port;

enum {
    OW_HAS_AVX2 = 1 << 0,
    OW_HAS_FMA = 1 << 1,
    OW_HAS_F16C = 1 << 2,
    OW_HAS_AVXVNNI = 1 << 3,
    OW_HAS_AVX512F = 1 << 4,
    OW_HAS_AVX512BW = 1 << 5,
    OW_HAS_AVX512DQ = 1 << 6,
    OW_HAS_AVX512VL = 1 << 7,
    OW_HAS_AVX512VNNI = 1 << 8,
    OW_HAS_DOTPROD = 1 << 9,
};

/* The model's code for one instruction set. The functions are NULL if it was not built. */
typedef struct {
    const char *name, *title;
    unsigned features;
    __typeof__(ow_graph) *graph;
    __typeof__(ow_copy) *copy;
} ow_variant;

typedef struct {
    const ow_variant *variants; /* All of this architecture, best first, then one without a name. */
    int input_count, output_count, entry_point_count;
    const ow_port *inputs, *outputs;
    const char *const *entry_points;
    const char *input_signature, *output_signature, *record;
    const char *calls; /* JSON: what each call of the plan computes. */
} ow_interface;

extern const ow_interface ow_model;

/* The library is linked so that these calls stay inside it, whatever else the program holds. */
#define OW_DEFINE_TWINS(suffix)                                                                  \
    ONNXWRIGHT_DECLARE_MODEL(suffix);                                                            \
    OMTensorList *run_main_graph##suffix(OMTensorList *list) { return run_main_graph(list); }    \
    const char *const *omQueryEntryPoints##suffix(int64_t *n) { return omQueryEntryPoints(n); }  \
    const char *omInputSignature##suffix(const char *name) { return omInputSignature(name); }    \
    const char *omOutputSignature##suffix(const char *name) { return omOutputSignature(name); }  \
    const char *omCompilationInfo##suffix(void) { return omCompilationInfo(); }                  \
    const char *onnxwrightCpu##suffix(void) { return onnxwrightCpu(); }                          \
    void onnxwrightSetThreads##suffix(int threads) { onnxwrightSetThreads(threads); }          \
    OnnxwrightStream *onnxwrightStreamCreate##suffix(int64_t max_length) {                       \
        return onnxwrightStreamCreate(max_length);                                               \
    }

#endif

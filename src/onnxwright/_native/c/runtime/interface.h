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
    OW_HAS_VXE = 1 << 10,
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

/* entry.c */
OMTensorList *ow_run_main_graph(OMTensorList *inputs);
const char *const *ow_entry_points(int64_t *count);
bool ow_is_entry_point(const char *name);
const char *ow_cpu(void);
void ow_set_threads(int threads);
OnnxwrightStream *ow_create_stream(int64_t max_length);

/* What ONNXWRIGHT_DECLARE_MODEL declares. */
#define OW_DEFINE_MODEL(suffix)                                                                  \
    ONNXWRIGHT_DECLARE_MODEL(suffix);                                                            \
    OMTensorList *run_main_graph##suffix(OMTensorList *list) { return ow_run_main_graph(list); } \
    const char *const *omQueryEntryPoints##suffix(int64_t *n) { return ow_entry_points(n); }     \
    const char *omInputSignature##suffix(const char *name) {                                     \
        return ow_is_entry_point(name) ? ow_model.input_signature : NULL;                        \
    }                                                                                            \
    const char *omOutputSignature##suffix(const char *name) {                                    \
        return ow_is_entry_point(name) ? ow_model.output_signature : NULL;                       \
    }                                                                                            \
    const char *omCompilationInfo##suffix(void) { return ow_model.record; }                      \
    const char *onnxwrightCpu##suffix(void) { return ow_cpu(); }                                 \
    void onnxwrightSetThreads##suffix(int threads) { ow_set_threads(threads); }                  \
    OnnxwrightStream *onnxwrightStreamCreate##suffix(int64_t n) { return ow_create_stream(n); }

#endif

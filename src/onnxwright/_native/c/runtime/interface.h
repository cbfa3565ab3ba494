/* What the generated interface file tells the runtime about its model. */
#ifndef OW_INTERFACE_H
#define OW_INTERFACE_H

#include "onnxwright.h"

typedef struct {
    const char *name;
    OM_DATA_TYPE type;
    int rank;
    const int64_t *sizes; /* -1 where any size will do. */
} ow_port;

typedef enum { OW_CPU_PORTABLE, OW_CPU_AVX2, OW_CPU_AVX512 } ow_cpu;

typedef struct {
    ow_cpu cpu;
    int input_count, output_count, entry_point_count;
    const ow_port *inputs, *outputs;
    const char *const *entry_points;
    const char *input_signature, *output_signature, *record;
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
    void onnxwrightSetThreads##suffix(int threads) { onnxwrightSetThreads(threads); }

#endif

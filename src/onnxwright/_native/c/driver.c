/* A program that runs a library once, where Python cannot load it. It reads the inputs from stdin
 * and writes a greeting and the outputs to stdout. A list is its length and then, for each tensor,
 * the type, the rank, the shape and the data. Its numbers are int64. */
#include <stdio.h>

#include "onnxwright.h"

#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#include <windows.h>
#define dlopen(name, flags) LoadLibraryA(name)
#define dlsym(library, name) GetProcAddress(library, name)
#elif defined(SHARED)
#include <dlfcn.h>
#endif

#ifdef SHARED
#define OWN(name) ((__typeof__(name) *)dlsym(library, #name))
#else
#define OWN(name) (&name)
#endif

enum { REFUSED = 1, UNFIT_PROCESSOR = 3 };

static int64_t read_number(void) {
    int64_t number;
    if (!fread(&number, sizeof number, 1, stdin)) exit(REFUSED);
    return number;
}

static void write_number(int64_t number) { fwrite(&number, sizeof number, 1, stdout); }

int main(void) {
#ifdef _WIN32
    _setmode(0, _O_BINARY), _setmode(1, _O_BINARY);
#endif
    write_number(0), fflush(stdout);
#ifdef SHARED
    void *library = dlopen("./" SHARED, RTLD_NOW);
    if (!library) return fputs("it cannot be loaded", stderr), REFUSED;
#endif
    /* Format 1 lacks this function. */
    const char *(*cpu)(void) = OWN(onnxwrightCpu);
    if (cpu && !cpu()) return UNFIT_PROCESSOR;
    int64_t count = read_number();
    OMTensor **inputs = calloc(count + 1, sizeof *inputs);
    for (int64_t index = 0; index < count; index++) {
        int64_t type = read_number(), rank = read_number(), shape[64];
        for (int64_t axis = 0; axis < rank; axis++) shape[axis] = read_number();
        OMTensor *tensor = inputs[index] = OWN(omTensorCreateEmpty)(shape, rank, type);
        if (!tensor) return fputs("there is not enough memory", stderr), REFUSED;
        const size_t bytes = OWN(omTensorGetBufferSize)(tensor);
        if (fread(OWN(omTensorGetDataPtr)(tensor), 1, bytes, stdin) < bytes) return REFUSED;
    }
    OMTensorList *outputs = OWN(run_main_graph)(OWN(omTensorListCreate)(inputs, count));
    if (!outputs) return REFUSED;
    write_number(count = OWN(omTensorListGetSize)(outputs));
    for (int64_t index = 0; index < count; index++) {
        const OMTensor *tensor = OWN(omTensorListGetOmtByIndex)(outputs, index);
        write_number(OWN(omTensorGetDataType)(tensor));
        write_number(OWN(omTensorGetRank)(tensor));
        fwrite(OWN(omTensorGetShape)(tensor), 8, OWN(omTensorGetRank)(tensor), stdout);
        fwrite(OWN(omTensorGetDataPtr)(tensor), 1, OWN(omTensorGetBufferSize)(tensor), stdout);
    }
    return fflush(stdout) != 0;
}

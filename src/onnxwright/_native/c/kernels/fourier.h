/* The discrete Fourier transform, of any length, in n log n steps. */
#ifndef OW_FOURIER_H
#define OW_FOURIER_H

#include "runtime.h"

typedef struct {
    const double *x; /* Dense as [rows][given][parts]. A row is cut to `length`, or padded. */
    double *y;       /* Dense as [rows][wanted][2]. */
    int64_t rows, given, parts, length, wanted;
    int64_t is_inverse;
    int64_t is_mirrored; /* The second half of the input is the conjugate of the first. */
} ow_fourier_with;

void ow_fourier(ow_run *run, const ow_fourier_with *with);

#endif

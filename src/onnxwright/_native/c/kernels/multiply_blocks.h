/* Products with weights in blocks, on activations that are rounded to 8 bits block by block. That is
 * what MatMulNBits means by an accuracy level of 4. */
#ifndef OW_MULTIPLY_BLOCKS_H
#define OW_MULTIPLY_BLOCKS_H

#include "kernels/packed.h"

/* A rounded row holds its signed bytes, padded to whole blocks, and then this for each block. */
typedef struct {
    float scale;
    int32_t sum;
    int32_t start; /* What makes up for reading the weights as unsigned. */
} ow_rounded_block;

/* The rows of `x` are dense, and lie `step` floats apart. */
typedef struct {
    const float *x;
    uint8_t *y;
    int64_t rows, step, depth, block, weight_bits;
} ow_round_rows_with;

void ow_round_rows(ow_run *run, const ow_round_rows_with *with);

/* For rounded rows, and weights whose depth is padded likewise. Blocks are multiples of 16. */
ow_multiplier ow_multiply_blocks;

#endif

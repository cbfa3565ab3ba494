/* Convolutions of bytes with a 3 by 3 window of stride 1, for processors without a dot product of
 * bytes. A tile of 2 by 2 outputs takes 16 products of shorts, by Winograd's minimal filtering,
 * instead of 36 of bytes. The transforms only add whole numbers, so the sums stay exact. */
#ifndef OW_BYTE_WINOGRAD_H
#define OW_BYTE_WINOGRAD_H

#include "kernels/product.h"

/* The rows have the axes batch, height and width, and `c` is dense. There is one group, whose
 * channels are a multiple of 4 and at least 32. Four times each sum must fit 32 bits. */
typedef ow_product_with ow_byte_winograd_with;

/* This is ow_product wherever that should be faster. */
void ow_byte_winograd(ow_run *run, const ow_byte_winograd_with *with);

#endif

/* As `window.h`, for unsigned bytes. Its sums are floats, and so exact up to 2^24. */
#ifndef OW_BYTE_WINDOW_H
#define OW_BYTE_WINDOW_H

#include "kernels/window.h"

typedef ow_window_with ow_byte_window_with;

void ow_byte_window(ow_run *run, const ow_byte_window_with *with);

#endif

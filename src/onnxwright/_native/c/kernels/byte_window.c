#include "kernels/byte_window.h"

#include "kernels/integer_dot.h"

typedef uint8_t element;
#define IS_SCALED 1
#define load(zero, at, lanes) (ow_to_floats(ow_load_bytes(at, lanes)) - zero)

#include "kernels/sliding.h"

void ow_byte_window(ow_run *run, const ow_byte_window_with *with) { slide_all(run, with); }

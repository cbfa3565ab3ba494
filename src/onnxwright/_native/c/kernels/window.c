#include "kernels/window.h"

#include "kernels/vector.h"

typedef float element;
#define IS_SCALED 0
#define load(zero, at, lanes) ((void)zero, ow_load_first(at, lanes))

#include "kernels/sliding.h"

void ow_window(ow_run *run, const ow_window_with *with) { slide_all(run, with); }

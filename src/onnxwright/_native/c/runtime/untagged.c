/* The names without a tag. Of two static libraries, a program takes this object from one only. */
#include "runtime/interface.h"

OW_DEFINE_MODEL()

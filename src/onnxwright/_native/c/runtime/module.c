/* What the JavaScript module calls, besides the functions of session.c. */
#include "runtime/call.h"

ONNXWRIGHT_API void *ow_module_allocate(size_t bytes) { return malloc(bytes); }
ONNXWRIGHT_API void ow_module_free(void *memory) { free(memory); }

/* A failed call traps, which leaves the stack pointer where it was then. */
__asm__(".globaltype __stack_pointer, i32");

ONNXWRIGHT_API __attribute__((naked)) void *ow_module_stack(void) {
    __asm__("global.get __stack_pointer\nreturn");
}

ONNXWRIGHT_API __attribute__((naked)) void ow_module_restore_stack(void *pointer) {
    __asm__("local.get 0\nglobal.set __stack_pointer\nreturn");
}

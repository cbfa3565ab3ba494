// As onnx-mlir's ExecutionSession does: it loads a library by its tagged names, and makes and frees
// tensors with structures and functions of its own.
#include <dlfcn.h>

#include <cassert>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>

struct Tensor {
    void *allocated, *aligned;
    int64_t offset, *shape, *strides, rank;
    int type;
    int64_t owning;
};

struct List {
    Tensor **tensors;
    int64_t size;
};

template <typename T> static T *make(int count = 1) { return (T *)malloc(count * sizeof(T)); }

static List *make_input() {
    float *block = make<float>(7);
    for (int index = 0; index < 7; index++) block[index] = index;
    Tensor *tensor = make<Tensor>();
    *tensor = {block, block + 1, 0, make<int64_t>(2), make<int64_t>(2), 2, 1, 1};
    tensor->shape[0] = 2, tensor->shape[1] = tensor->strides[0] = 3, tensor->strides[1] = 1;
    List *list = make<List>();
    *list = {make<Tensor *>(), 1};
    list->tensors[0] = tensor;
    return list;
}

static void destroy(List *list) {
    for (int index = 0; index < list->size; index++) {
        Tensor *tensor = list->tensors[index];
        if (tensor->owning) free(tensor->allocated);
        free(tensor->shape), free(tensor->strides), free(tensor);
    }
    free(list->tensors), free(list);
}

int main(int, char **arguments) {
    void *library = dlopen(arguments[1], RTLD_LAZY | RTLD_GLOBAL);
    assert(library);
    auto find = [&](std::string name) { return dlsym(library, (name + arguments[2]).c_str()); };
    assert(find("omQueryEntryPoints") && find("omInputSignature") && find("omOutputSignature"));
    assert(dlsym(library, "omInstrumentPrint"));
    assert(((const int *)dlsym(library, "OM_DATA_TYPE_SIZE"))[7] == sizeof(int64_t));
    List *inputs = make_input(), *outputs = ((List * (*)(List *)) find("run_main_graph"))(inputs);
    assert(outputs && outputs->size == 2);
    const Tensor *y = outputs->tensors[0], *total = outputs->tensors[1];
    assert(y->rank == 2 && y->type == 1 && y->owning && y->offset == 0 && total->rank == 0);
    assert(y->shape[0] == 2 && y->shape[1] == 3 && y->strides[0] == 3 && y->strides[1] == 1);
    printf("%g %g\n", ((float *)y->aligned)[5], *(float *)total->aligned);
    destroy(outputs);
    ((void (*)(List *))dlsym(library, "omTensorListDestroy"))(inputs);
}

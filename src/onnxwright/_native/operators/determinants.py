"""Det, by Gaussian elimination in double precision."""

from __future__ import annotations

from onnxwright._ir import Node, dtypes
from onnxwright._native.codegen.emitter import Emitter, emits
from onnxwright._native.codegen.strides import times
from onnxwright._native.codegen.terms import Term, write_into
from onnxwright._native.codegen.views import View

_ELIMINATION = """
for (int64_t matrix = begin; matrix < end; matrix++) {
    double *a = work + matrix * n * n, product = 1;
    for (int64_t k = 0; k < n && product != 0; k++) {
        int64_t pivot = k;
        for (int64_t i = k + 1; i < n; i++) {
            if (fabs(a[i * n + k]) > fabs(a[pivot * n + k])) pivot = i;
        }
        for (int64_t j = k; j < n; j++) {
            const double swapped = a[k * n + j];
            a[k * n + j] = a[pivot * n + j], a[pivot * n + j] = swapped;
        }
        product *= pivot == k ? a[k * n + k] : -a[k * n + k];
        for (int64_t i = k + 1; i < n; i++) {
            const double factor = a[i * n + k] / a[k * n + k];
            for (int64_t j = k + 1; j < n; j++) a[i * n + j] -= factor * a[k * n + j];
        }
    }
    y[matrix] = product;
}
"""


@emits("Det")
def determinant(node: Node, code: Emitter) -> View:
    x = code.view(node.inputs[0])
    code.require_same(x.dims[-2], x.dims[-1], "its matrices have {} rows but {} columns.")
    work, y = code.allocate(dtypes.DOUBLE, x.dims), code.allocate(x.dtype, x.dims[:-2])
    write_into(code, work, Term(code, dtypes.DOUBLE, x.dims, "{0}", x))
    task = code.task(_ELIMINATION, work=work, y=y, n=x.dims[-1])
    code.parallel(task, y.size, times(x.size, x.dims[-1]))
    return y

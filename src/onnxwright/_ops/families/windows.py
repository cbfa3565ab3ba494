"""The geometry of a window that slides over spatial axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from onnxwright._dims import Dim, at_least, ceil_divide, minimum
from onnxwright._ops.site import Site, Undetermined


def per_axis(site: Site, name: str, count: int, default: int) -> tuple[int, ...]:
    """An attribute with `count` entries, none of them below its default."""
    if site.attr(name) == () and count:
        site.unsupported(f"Attribute {name} is empty, but needs {count} entries.")
    given: tuple[int, ...] = site.attr(name) or (default,) * count
    if len(given) != count:
        site.fail(
            "attribute-length", f"Attribute {name} is {list(given)}, but needs {count} entries."
        )
    if min(given, default=default) < default:
        site.fail(
            "attribute-value", f"Attribute {name} is {list(given)}; the least allowed is {default}."
        )
    return given


class Window(NamedTuple):
    extents: tuple[Dim, ...]
    """The kernel's sizes, dilation included."""
    strides: tuple[int, ...]
    before: tuple[int, ...]
    after: tuple[int, ...]
    same: bool

    @staticmethod
    def of(site: Site, kernel: Sequence[Dim]) -> Window:
        rank = len(kernel)
        automatic = site.choice("auto_pad", "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", "")
        pads = per_axis(site, "pads", 2 * rank, 0)
        if automatic not in ("NOTSET", "") and "pads" in site.attributes:
            message = f"It has both pads and auto_pad={automatic}."
            if site.node.op not in ("Conv", "ConvTranspose"):
                site.tolerate(message)
            elif any(pads):
                site.fail("attribute-value", message)
            else:
                site.unsupported(message)
            pads = (0,) * len(pads)
        dilations = per_axis(site, "dilations", rank, 1)
        extents = tuple((size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations))
        strides = per_axis(site, "strides", rank, 1)
        return Window(extents, strides, pads[:rank], pads[rank:], automatic.startswith("SAME"))

    def positions(self, site: Site, sizes: Sequence[Dim], *, ceil: bool = False) -> list[Dim]:
        """How often the window fits along each axis."""
        counts = []
        for size, extent, stride, before, after in zip(sizes, *self[:4]):
            if self.same:
                counts.append(ceil_divide(size, stride))
                continue
            room = size + before + after - extent + (stride - 1 if ceil else 0)
            message = "Its window spans {1}, but the padded input only {0}."
            if at_least(-1, room) and (
                at_least(room, 1 - stride)
                or ("Pool" in site.node.op and at_least(room, 1 - 2 * stride))
            ):
                site.warn("window-size", message.format(size + before + after, extent))
                raise Undetermined("runtimes disagree on a window that is larger than its input")
            site.at_least(room + extent, extent, "window-size", message)
            # Rounding up never adds a window that starts in the padding behind.
            counts.append((minimum(room, size + before - 1) if ceil else room) // stride + 1)
        return counts

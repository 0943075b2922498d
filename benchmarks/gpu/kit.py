"""The conformance kit. Where there is a GPU, it compares each part there with the CPU."""

from functools import partial

from plait.registry.catalog import registry
from plait.testing import check
from plait.testing.runner import PLANS


def checks(folder, device, tiny):
    for kind in PLANS:
        parts = list(registry().parts(kind).values())
        for part in parts[:1] if tiny else parts:
            yield f"{kind} {part.name}", partial(conforms, part)


def conforms(part):
    check(part)
    return "conforms"

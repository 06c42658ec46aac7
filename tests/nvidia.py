"""A stand-in for NVIDIA's driver: real libraries that list cards, and can run nothing."""

import subprocess
from typing import NamedTuple

from fleets import program

GIB = 2**30

_REFUSED = (
    "cuCtxGetCurrent cuCtxPopCurrent_v2 cuCtxPushCurrent_v2 cuCtxSetCurrent cuGetErrorName "
    "cuDevicePrimaryCtxRelease_v2 cuDevicePrimaryCtxRetain cuGetErrorString cuMemGetInfo_v2 "
    "cuTensorMapEncodeTiled"
)
"""ONNX Runtime's CUDA provider does not load without them."""
_SOURCE = r"""
#include <stdio.h>
#include <stdlib.h>
static struct { const char *name; int major, minor; size_t memory, used; } cards[] = {CARDS};
int cuInit(unsigned flags) { return 0; }
int cuDriverGetVersion(int *version) { *version = DRIVER; return 0; }
int cuDeviceGetCount(int *count) { *count = sizeof cards / sizeof *cards; return 0; }
int cuDeviceGet(int *card, int index) { *card = index; return 0; }
int cuDeviceGetName(char *name, int room, int card) {
    return snprintf(name, room, "%s", cards[card].name) < 0;
}
int cuDeviceTotalMem_v2(size_t *bytes, int card) { *bytes = cards[card].memory; return 0; }
int cuDeviceGetAttribute(int *value, int which, int card) {
    *value = which == 75 ? cards[card].major : cards[card].minor;
    return which != 75 && which != 76;
}
int cuDeviceGetPCIBusId(char *slot, int room, int card) {
    return snprintf(slot, room, "0000:%02d:00.0", card + 1) < 0;
}
int nvmlInit_v2(void) { return 0; }
int nvmlDeviceGetHandleByPciBusId_v2(const char *slot, size_t *card) {
    *card = atoi(slot + 5);
    return 0;
}
int nvmlDeviceGetMemoryInfo(size_t card, unsigned long long sizes[3]) {
    sizes[0] = cards[card - 1].memory;
    sizes[2] = cards[card - 1].used;
    sizes[1] = sizes[0] - sizes[2];
    return 0;
}
"""


class Card(NamedTuple):
    name: str
    major: int
    minor: int
    memory: int = 16 * GIB
    used: int = 0


def install(work, monkeypatch, *cards, cuda=13):
    """From now on, new processes find these cards, under a driver for that release of CUDA."""
    rows = ", ".join(f'{{"{c.name}", {c.major}, {c.minor}, {c.memory}, {c.used}}}' for c in cards)
    source = _SOURCE.replace("CARDS", rows).replace("DRIVER", str(1000 * cuda + 20))
    refusals = "".join(f"int {name}() {{ return 100; }}\n" for name in _REFUSED.split())
    path = work.write("driver/driver.c", source + refusals)
    for library in ("libcuda.so.1", "libnvidia-ml.so.1"):
        command = [program("cc"), "-shared", "-fPIC", "-o", path.with_name(library), path]
        subprocess.run(command, check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(path.parent))

"""Cold start. OpenCV compiles in its first call, so compare backends by the first result."""

from inferpace import metrics
from inferpace.asv_driver.tracking import track

from . import SuiteCells


class Compile(SuiteCells):
    track_compile = track(metrics.COMPILE)
    track_first_result = track(metrics.FIRST_RESULT)

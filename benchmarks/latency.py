"""One request, as the caller sees it."""

from inferpace import metrics
from inferpace.asv_driver.tracking import track

from . import SuiteCells


class Latency(SuiteCells):
    track_latency = track(metrics.LATENCY)

"""One request, as the caller sees it."""

from inferpace import metrics
from inferpace.asv_driver.tracking import track

from . import SuiteCells


class Latency(SuiteCells):
    track_latency = track(metrics.LATENCY)


class EndToEnd(SuiteCells):
    """With the preprocessing of images, for the models that ask for it."""

    track_end_to_end = track(metrics.END_TO_END)

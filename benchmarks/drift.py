"""Distance from the pinned FP32 baseline. `track_broken` is the gate; the rest show the trend."""

from inferpace import metrics
from inferpace.asv_driver.tracking import track

from . import SuiteCells


class Drift(SuiteCells):
    track_broken = track(metrics.BROKEN)
    track_max_abs = track(metrics.DRIFT_MAX_ABS)
    track_mean_abs = track(metrics.DRIFT_MEAN_ABS)
    track_cosine = track(metrics.DRIFT_COSINE)
    track_disagreement = track(metrics.DRIFT_DISAGREEMENT)
    track_score = track(metrics.DRIFT_SCORE)
    track_box = track(metrics.DRIFT_BOX)
    track_parity = track(metrics.DRIFT_PARITY)

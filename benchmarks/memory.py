"""What loading, compiling and the first calls add to the process."""

from inferpace import metrics
from inferpace.asv_driver.tracking import track

from . import SuiteCells


class Memory(SuiteCells):
    track_memory = track(metrics.MEMORY)

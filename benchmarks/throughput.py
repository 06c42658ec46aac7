"""Seconds per inference, since asv takes lower for better."""

from inferpace import metrics
from inferpace.asv_driver.tracking import track

from . import SuiteCells


class SyncThroughput(SuiteCells):
    track_throughput_sync = track(metrics.THROUGHPUT_SYNC)


class AsyncThroughput(SuiteCells):
    track_throughput_async = track(metrics.THROUGHPUT_ASYNC)

"""The workloads: the kinds of work that are timed."""

from collections.abc import Container, Iterable

from inferpace.metrics import Metric
from inferpace.worker.workloads.base import SingleCall, Workload
from inferpace.worker.workloads.end_to_end import EndToEnd

OPTIONAL_WORKLOADS: list[Workload] = [EndToEnd()]
"""A model asks for one of these by the suite's key of the same name, or `--only` does."""
WORKLOADS = {workload.name: workload for workload in (SingleCall(), *OPTIONAL_WORKLOADS)}


def measurable(wanted: Iterable[Metric], staged: Container[str]) -> list[Metric]:
    """The wanted metrics, without those of the optional workloads that were not staged."""
    idle = [m for one in OPTIONAL_WORKLOADS if one.name not in staged for m in one.statistics]
    return [metric for metric in wanted if metric not in idle]

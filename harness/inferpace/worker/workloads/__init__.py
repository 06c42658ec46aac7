"""The workloads: the kinds of work that are timed."""

from collections.abc import Iterable

from inferpace.backends.types import BackendConfig
from inferpace.metrics import Metric
from inferpace.worker.workloads.base import SingleCall, Workload
from inferpace.worker.workloads.end_to_end import EndToEnd
from inferpace.worker.workloads.generation import Generation, Greedy, WholeText

_COST_OF_A_STEP = 0.1
"""A later token is far quicker than a prompt."""

OPTIONAL_WORKLOADS: list[Workload] = [EndToEnd()]
"""A model asks for one of these by the suite's key of the same name, or `--only` does."""
WORKLOADS = {
    one.name: one
    for workload in (SingleCall(), Generation(), *OPTIONAL_WORKLOADS, Greedy(), WholeText())
    for one in (workload, *workload.companions)
}


def calls_in_a_sample(config: BackendConfig) -> float:
    """About how many of a model's first calls the outputs of one sample are worth in time."""
    steps = sum(one.steps(config.shapes) for one in WORKLOADS[config.workload].companions)
    return 1 + _COST_OF_A_STEP * steps


def measurable(wanted: Iterable[Metric], workloads: Iterable[str]) -> list[Metric]:
    """The wanted metrics, without those that only other workloads than these have."""
    own = {metric for name in workloads for metric in WORKLOADS[name].metrics}
    others = {metric for workload in WORKLOADS.values() for metric in workload.metrics} - own
    return [metric for metric in wanted if metric not in others]

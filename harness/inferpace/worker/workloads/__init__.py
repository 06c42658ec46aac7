"""The workloads: the kinds of work that are timed."""

from collections.abc import Iterable

from inferpace.backends.types import BackendConfig
from inferpace.metrics import Metric
from inferpace.worker.workloads.base import SingleCall, Workload
from inferpace.worker.workloads.end_to_end import EndToEnd
from inferpace.worker.workloads.generation import Generation, Greedy, WholeText

MAIN_WORKLOADS: list[Workload] = [SingleCall(), Generation()]
"""Each model has one of these, which gives its first result and the outputs that are judged."""
OPTIONAL_WORKLOADS: list[Workload] = [EndToEnd()]
"""A model asks for one of these by the suite's key of the same name, or `--only` does."""
WORKLOADS = {
    one.name: one
    for workload in (*MAIN_WORKLOADS, *OPTIONAL_WORKLOADS, Greedy(), WholeText())
    for one in (workload, *workload.companions)
}


def calls_in_a_sample(config: BackendConfig) -> int:
    """How often a model is called for the outputs of one sample."""
    return 1 + sum(one.steps(config.shapes) for one in WORKLOADS[config.workload].companions)


def measurable(wanted: Iterable[Metric], workloads: Iterable[str]) -> list[Metric]:
    """The wanted metrics, without those that only other workloads than these have."""
    own = {metric for name in workloads for metric in WORKLOADS[name].metrics}
    others = {metric for workload in WORKLOADS.values() for metric in workload.metrics} - own
    return [metric for metric in wanted if metric not in others]

"""The workloads: the kinds of work that are timed."""

from inferpace.worker.workloads.base import SingleCall, Workload
from inferpace.worker.workloads.end_to_end import EndToEnd

OPTIONAL_WORKLOADS: list[Workload] = [EndToEnd()]
"""A model asks for one of these by the suite's key of the same name, or `--only` does."""
WORKLOADS = {workload.name: workload for workload in (SingleCall(), *OPTIONAL_WORKLOADS)}

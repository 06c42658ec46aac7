"""Auditing the CPU plug-in's run of an OpenVINO model. No other runtime reads IR."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice

from inferpace.audit.opinion import SecondOpinion
from inferpace.backends.registry import LAYER_BY_LAYER
from inferpace.backends.types import BackendConfig
from inferpace.drift.baseline import Audit
from inferpace.errors import CellFailure
from inferpace.inputs.samples import Samples
from inferpace.models.graph import Graph
from inferpace.runner.subgraph_runner import SubgraphRunner
from inferpace.runner.untimed import UntimedRunner
from inferpace.system.environments import Interpreter
from inferpace.tensors import Tensors


@contextmanager
def audit(
    graph: Graph, samples: Samples, timeout: float, is_baseline: Callable[[Tensors], bool]
) -> Iterator[SecondOpinion]:
    """The audit of a model on its first sample. `is_baseline` judges outputs for that sample."""
    config = BackendConfig("CPU", str(graph.path), samples.shapes, graph.outputs, 1, 1, {})
    with UntimedRunner(Interpreter(), LAYER_BY_LAYER.name, timeout) as runner:
        try:
            opinion = _opinion(SubgraphRunner(runner, config), samples, is_baseline)
        except CellFailure:
            opinion = SecondOpinion(Audit())
        yield opinion


def _opinion(
    witness: SubgraphRunner, samples: Samples, is_baseline: Callable[[Tensors], bool]
) -> SecondOpinion:
    (outputs,) = witness.run_whole(islice(samples, 1))
    found = Audit((LAYER_BY_LAYER.title,), samples=1, unconfirmed=witness.runner.kernels())
    if is_baseline(outputs):
        return SecondOpinion(found)
    comparing = replace(witness, config=replace(witness.config, options={"compare": True}))
    (_,) = comparing.run_whole(islice(samples, 1))
    if disputed := witness.runner.kernels():
        return SecondOpinion(replace(found, disputed=disputed), rival=witness.run_whole)
    # The plug-in computes each layer alone as the witness does, so it errs in joining them.
    return SecondOpinion(replace(found, corrected=("fused layers",)), witness.run_whole)

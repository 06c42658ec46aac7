"""Finding the fewest nodes with which a runtime shows a model's fault."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher

import numpy as np

from inferpace.cells import Precision
from inferpace.drift.findings import Drift, Fault
from inferpace.drift.judging import judge
from inferpace.drift.tolerance import Tolerance
from inferpace.errors import CellFailure, Status
from inferpace.explain.search import smallest
from inferpace.explain.trace import Trace, tightest_tolerances
from inferpace.models.onnx_network import Node, Subgraph
from inferpace.runner.subgraph_runner import SubgraphRunner
from inferpace.tensors import Tensors

MOST_TRIES = 150
_SAME_MESSAGE = 0.7
"""The share of words that two messages must have in common. Made-up names differ."""
_LEAST_SHARE = 1 / 8
"""The share of the model's tolerance that an error must use. Correct runs use a tenth."""


@dataclass(frozen=True)
class FaultySubgraph:
    """A subgraph, and what the runtime does wrong with it."""

    subgraph: Subgraph
    status: Status
    symptom: str
    tolerances: dict[str, Tolerance]


@dataclass
class Isolation:
    """A search for the smallest subgraph with which a runtime shows a model's fault."""

    trace: Trace
    runtime: SubgraphRunner
    precision: Precision
    judge_outputs: Callable[[Tensors], Drift]
    """How the model's outputs stand against the trace's, by the model's own tolerances."""
    failure: CellFailure | None
    """How the whole model fails, if it gives no outputs."""
    on_step: Callable[[str], object]
    tried: dict[tuple[Node, ...], bool] = field(default_factory=dict)
    elsewhere: set[tuple[Node, ...]] = field(default_factory=set)
    """The subgraphs that did not run on the device, and so clear none of their nodes."""

    def evidence(self) -> FaultySubgraph | None:
        """The smallest subgraph that shows the fault, if one does so twice."""
        network = self.trace.network
        # A random node can crash or be rejected. Otherwise it is left out, and its results are fed.
        suspects = network.nodes if self.failure else self.trace.repeatable_nodes
        nodes = smallest(tuple(suspects), self._shows, lambda n: network.ancestors(n.writes))
        if not nodes:
            return None
        self.runtime.runner.stop()  # What earlier runs left in the process must play no part.
        return self._examine(nodes)

    def shows_in_fp32(self, evidence: FaultySubgraph) -> bool | None:
        """Whether the same nodes are wrong when the same hardware computes in FP32, if it can."""
        with self.runtime.in_fp32() as runtime:
            exact = replace(self, runtime=runtime, precision=Precision.F32, elsewhere=set())
            shows = exact._examine(evidence.subgraph.nodes) is not None
        return None if exact.elsewhere else shows

    @property
    def exhausted(self) -> bool:
        """Whether the search has tried as many subgraphs as it may."""
        return len(self.tried) >= MOST_TRIES

    def _shows(self, nodes: tuple[Node, ...]) -> bool:
        if nodes not in self.tried and not self.exhausted:
            self.on_step(f"subgraph {len(self.tried) + 1}, of {len(nodes)} nodes")
            self.tried[nodes] = self._examine(nodes) is not None
        return self.tried.get(nodes, False)

    def _examine(self, nodes: tuple[Node, ...]) -> FaultySubgraph | None:
        subgraph = self.trace.network.subgraph(nodes, self.trace.values)
        if not subgraph.expected:
            return None
        try:
            actual = self.runtime.run(subgraph.model, subgraph.feed)
        except CellFailure as failure:
            if failure.status is Status.UNAVAILABLE:
                self.elsewhere.add(nodes)
            if not self._is_same_failure(failure):
                return None
            return FaultySubgraph(
                subgraph, failure.status, failure.reason, self._tolerances(subgraph)
            )
        if self.trace.random_nodes.intersection(subgraph.nodes):
            return None
        pair = _without_reference_nans(subgraph.expected, actual)
        tightest = tightest_tolerances(subgraph.expected, self.precision)
        drift = judge([pair], tightest, self.precision)
        misshapen = any(mismatch.fault is Fault.SHAPE for mismatch in drift.mismatches)
        # A wrong shape may be why a later node fails. Wrong values are another matter.
        if not drift.mismatches or (self.failure and not misshapen):
            return None
        if not (tolerances := self._tolerances(subgraph)):
            return None
        mismatches = judge([pair], tolerances, self.precision).mismatches
        wrong = {mismatch.output for mismatch in mismatches}
        if not wrong or not (misshapen or self._reaches_outputs(actual, wrong)):
            return None
        symptom = f"'{mismatches[0].output}' {mismatches[0].words}"
        return FaultySubgraph(subgraph, Status.DRIFTED, symptom, tolerances)

    def _is_same_failure(self, failure: CellFailure) -> bool:
        """Whether a subgraph fails as the whole model does, and not for being extracted."""
        if not self.failure or failure.status is not self.failure.status:
            return False
        words = SequenceMatcher(None, failure.reason.split(), self.failure.reason.split())
        return failure.status.is_fault or words.ratio() > _SAME_MESSAGE

    def _tolerances(self, part: Subgraph) -> dict[str, Tolerance]:
        try:
            return self.trace.tolerances(part.model, part.feed, part.expected, self.precision)
        except CellFailure:
            return {}

    def _reaches_outputs(self, actual: Tensors, wrong: set[str]) -> bool:
        """Whether the error reaches the model's outputs. If not, it is not the one looked for."""
        if not wrong <= actual.keys():
            return not wrong.isdisjoint(self.trace.outputs)
        try:
            with np.errstate(invalid="ignore", over="ignore"):
                outputs = self.trace.outputs_given({name: actual[name] for name in wrong})
        except CellFailure:
            return True  # So wrong, an index out of range perhaps, that the rest cannot run.
        drift = self.judge_outputs(outputs)
        return bool(drift.mismatches) or max(drift.used.values(), default=0) > _LEAST_SHARE


def _without_reference_nans(expected: Tensors, actual: Tensors) -> tuple[Tensors, Tensors]:
    """Both with zeros where the reference has NaN. A later Where may leave such a NaN out."""
    expected, actual = dict(expected), dict(actual)
    for name, array in expected.items():
        if name in actual and (holes := np.isnan(array)).any():
            expected[name] = np.where(holes, 0, array)
            if actual[name].shape == array.shape:
                actual[name] = np.where(holes, 0, actual[name])
    return expected, actual

"""Why one cell's outputs are wrong: the runtime, the model file or the number format."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from itertools import islice
from pathlib import Path

from inferpace.cells import Precision
from inferpace.drift.accuracy_check import AccuracyCheck
from inferpace.drift.findings import Drift
from inferpace.drift.padding import without_padding
from inferpace.errors import CellFailure
from inferpace.explain.divergence import first_difference
from inferpace.explain.isolating import MOST_TRIES, FaultySubgraph, Isolation
from inferpace.explain.ranking import Ranking, rank_layers
from inferpace.explain.trace import Trace
from inferpace.inputs.samples import Samples
from inferpace.models.formats import ONNX, format_of
from inferpace.models.graph import Graph
from inferpace.models.onnx_network import Network
from inferpace.runner.subgraph_runner import SubgraphRunner
from inferpace.tensors import Tensors, read_series


class Cause(StrEnum):
    """What is to blame for a wrong output."""

    RUNTIME = "runtime"
    FILE = "file"
    PRECISION = "precision"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Culprit:
    """The cause of a fault, the nodes at which it starts, and an account for the user."""

    cause: Cause
    account: str
    nodes: tuple[str, ...] = ()
    """Empty if the fault could not be placed."""
    ops: tuple[str, ...] = ()
    sample: int | None = None
    evidence: FaultySubgraph | None = None


@dataclass(frozen=True)
class ModelWithSamples:
    """A model file with its samples."""

    graph: Graph
    samples: Samples


@dataclass
class Diagnosis:
    """The search for a fault's cause. Raises CellFailure if the model cannot be traced."""

    model: ModelWithSamples
    original: ModelWithSamples | None
    """The file that the baseline is meant to come from, if that is another one."""
    unpinned_change: bool
    """Whether the baseline was pinned from a file that has been replaced since."""
    accuracy_check: AccuracyCheck
    computed_in: Precision
    failure: CellFailure | None
    runtime: SubgraphRunner
    reference: SubgraphRunner
    budget: float
    on_step: Callable[[str], object]

    @cached_property
    def ranking(self) -> Ranking | None:
        """The layers by their error, if precision is reduced and there is an FP32 model."""
        exact = (self.original or self.model).graph
        reduced = Precision.coarsest(self.computed_in, self.model.graph.precision)
        has_fp32_model = exact.precision is Precision.F32 and format_of(exact.path) is ONNX
        if self.failure or reduced is Precision.F32 or not has_fp32_model:
            return None
        pinned = self.accuracy_check.baseline.manifest.outputs
        random = {name for name, output in pinned.items() if output.random}
        if not (outputs := self._original_trace.outputs.keys() - random):
            return None
        traces = self._original_trace, self._trace
        return rank_layers(*traces, outputs, self.runtime, self.budget, self.on_step)

    def culprit(self) -> Culprit:
        """Find the cause of the fault, on the sample that is most wrong."""
        index, recurs = self._sample
        if not recurs:
            return Culprit(
                Cause.UNKNOWN,
                "No sample shows it when run alone in a fresh process. It needs requests in "
                "flight together, other batch items, another backend to differ from, or chance.",
            )
        trace = self._trace
        expected = _nth(self.accuracy_check.baseline.outputs, index)
        drift = self._judge(expected, trace.outputs, trace.feed)
        if drift.mismatches and not self.failure:
            return replace(self._in_the_reference_too() or self._in_the_file(drift), sample=index)
        return replace(self._in_the_runtime(), sample=index)

    def culprit_of_answers(self) -> Culprit:
        """The cause of answers that changed, although the runtime computes the file correctly."""
        account = "Reduced precision is the cause: the runtime computes this file correctly."
        return self._in_the_rounding() or Culprit(Cause.PRECISION, account)

    def _in_the_runtime(self) -> Culprit:
        trace, arithmetic = self._trace, self.model.graph.arithmetic
        isolation = Isolation(
            trace,
            self.runtime,
            Precision.coarsest(self.computed_in, arithmetic),
            lambda outputs: self._judge(trace.outputs, outputs, trace.feed),
            self.failure,
            self.on_step,
        )
        evidence = isolation.evidence()
        nodes = evidence.subgraph.nodes if evidence else trace.network.nodes
        names, ops = tuple(node.name for node in nodes), tuple(node.op for node in nodes)
        caveat = ""
        if count := len(isolation.elsewhere):
            caveat = f" The device left {count} of the subgraphs to the CPU, which clears no node."
        if not evidence:
            return self._in_the_rounding() or Culprit(
                Cause.UNKNOWN,
                f"The whole model shows it, but none of {len(isolation.tried)} subgraphs does. It "
                "may be rounding beyond a tight tolerance, or need dynamic shapes, or come and go."
                + caveat,
                names,
                ops,
            )
        total = len(trace.network.nodes)
        if len(nodes) == total > 1:
            extent = f"No smaller subgraph shows it than all {total} nodes together"
        else:
            extent = f"It shows with {len(nodes)} of {total} nodes, fed the reference's values"
        account = f"{extent}: {evidence.symptom}.{caveat}"
        if isolation.exhausted:
            account += f" The search stopped after {MOST_TRIES} subgraphs, so fewer nodes may do."
        device_rounds = arithmetic is Precision.F32 and self.computed_in is not Precision.F32
        shows_in_fp32 = isolation.shows_in_fp32(evidence) if device_rounds else True
        if shows_in_fp32 is None:
            account += " The device does not run them in FP32, so rounding may be the cause."
            return Culprit(Cause.UNKNOWN, account, names, ops, evidence=evidence)
        if not shows_in_fp32:
            account += f" It shows in {self.computed_in}, but not in FP32."
            return Culprit(Cause.PRECISION, account, names, ops, evidence=evidence)
        return Culprit(Cause.RUNTIME, account, names, ops, evidence=evidence)

    def _in_the_reference_too(self) -> Culprit | None:
        """The nodes that the audit corrected, if the runtime gives the reference's wrong result."""
        trace, audit = self._trace, self.accuracy_check.baseline.manifest.audit
        if self.original or self.unpinned_change or not (audit and audit.is_changed):
            return None
        (outputs,) = self.runtime.run_whole([trace.feed])
        if self._judge(trace.outputs, outputs, trace.feed).mismatches:
            return None
        nodes = [node for node in trace.network.nodes if node.op in audit.corrected]
        account = (
            f"Run alone, {', '.join(audit.corrected)} gives another result in the reference "
            f"runtime than in {' and '.join(audit.witnesses)}. This runtime has the same error."
        )
        names, ops = tuple(node.name for node in nodes), tuple(node.op for node in nodes)
        return Culprit(Cause.RUNTIME, account, names, ops)

    def _in_the_file(self, drift: Drift) -> Culprit:
        lead = "The runtime is not the cause: the reference runtime drifts on this file too."
        if self.unpinned_change:
            return Culprit(
                Cause.FILE,
                f"{lead} The model file has changed since it was pinned. To find the node, run "
                "`inferpace explain OLD.onnx NEW.onnx`; to accept it, `inferpace baseline pin`.",
            )
        if not self.original and (manifest := self.accuracy_check.baseline.manifest).source:
            return Culprit(
                Cause.FILE,
                f"{lead} The export is not the model that gave the baseline ({manifest.runtime}), "
                "or that was given other inputs. Check the export's settings, that the source ran "
                "in evaluation mode, and that its outputs have the export's names or order.",
            )
        if not self.original:
            return Culprit(
                Cause.UNKNOWN,
                f"The reference runtime is itself beyond the tolerance of the baseline (from "
                f"{self.accuracy_check.baseline.manifest.runtime}), so its values can judge no "
                "subgraph.",
            )
        converted = self.model.graph.precision is not self.original.graph.precision
        if converted and (rounding := self._in_the_rounding()):
            return replace(rounding, account=f"{lead} {rounding.account}")
        if format_of(self.original.graph.path) is not ONNX:
            return Culprit(Cause.FILE, f"{lead} To find the node, both files must be ONNX.")
        wrong = {mismatch.output for mismatch in drift.mismatches}
        outputs = self._trace.outputs.keys()
        node = first_difference(self._original_trace, self._trace, wrong & outputs or outputs)
        if not node or (drift.is_malformed and wrong.isdisjoint(outputs)):
            return Culprit(Cause.FILE, f"{lead} The files differ in their outputs.")
        account = f"{lead} This is the first node whose values differ between the two files."
        return Culprit(Cause.FILE, account, (node.name,), (node.op,))

    def _in_the_rounding(self) -> Culprit | None:
        if not (self.ranking and self.ranking.layers):
            return None
        worst = self.ranking.layers[0]
        account = "Reduced precision is the cause, and this layer adds the most error."
        return Culprit(Cause.PRECISION, account, (worst.name,), (worst.op,))

    @cached_property
    def _sample(self) -> tuple[int, bool]:
        """The sample that is most wrong, and whether it is beyond the tolerance on its own."""
        samples = self.model.samples
        if self.failure:
            for index, feed in enumerate(samples):
                try:
                    (_,) = self.runtime.run_whole([feed])
                except CellFailure:
                    return index, True
            return 0, False
        with suppress(CellFailure):
            severities = list(self._severities())
            worst = max(severities)
            return severities.index(worst), worst[0]
        return 0, False

    def _severities(self) -> Iterator[tuple[bool, bool, float]]:
        samples, baseline = self.model.samples, read_series(self.accuracy_check.baseline.outputs)
        for one in zip(baseline, self.runtime.run_whole(samples), samples, strict=False):
            drift = self._judge(*one)
            yield bool(drift.mismatches), drift.is_malformed, max(drift.used.values(), default=0.0)

    def _judge(self, expected: Tensors, actual: Tensors, feed: Tensors) -> Drift:
        pairs = [(expected, self.accuracy_check.reordered(expected, actual))]
        exact = self.accuracy_check.precision is Precision.F32
        return self.accuracy_check.judge(pairs if exact else without_padding(pairs, [feed]))

    @cached_property
    def _trace(self) -> Trace:
        return self._traced(self.model)

    @cached_property
    def _original_trace(self) -> Trace:
        return self._traced(self.original) if self.original else self._trace

    def _traced(self, model: ModelWithSamples) -> Trace:
        feed = _nth(model.samples.path, self._sample[0])
        fixed = (self.original or model).samples.fixed
        network = Network.load(model.graph.path)
        return Trace(network, feed, self.reference, fixed, model.graph.arithmetic)


def _nth(series: Path, index: int) -> Tensors:
    return next(islice(read_series(series), index, None))

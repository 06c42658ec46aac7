"""Auditing ONNX Runtime's run of a model, node by node.

A vote among whole models would settle nothing, since optimisers share mistakes. So each node runs
alone on the same inputs, and the result that stands goes on to the next.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from inferpace.audit import witnesses
from inferpace.audit.opinion import Computation, SecondOpinion, agree
from inferpace.audit.stepping import Step, Stepper
from inferpace.audit.witnesses import Witness
from inferpace.backends.onnxruntime.provider import ERRORS
from inferpace.backends.types import BackendConfig
from inferpace.drift.baseline import Audit
from inferpace.drift.noise import Moves
from inferpace.drift.perturbing import PERTURBATION_ULPS, perturbed
from inferpace.models.analysis import QUANTISED, is_random_operator
from inferpace.models.onnx_dataflow import inlined
from inferpace.models.onnx_format import parse
from inferpace.models.onnx_network import Network
from inferpace.progress import Progress
from inferpace.runner.subgraph_runner import SubgraphRunner
from inferpace.runner.untimed import UntimedRunner
from inferpace.system.environments import Interpreter
from inferpace.tensors import Tensors

_OTHER_RUNTIMES = ("openvino", "opencv")
_MOST_SAMPLES = 8
_WORK_FOR_ANOTHER_SAMPLE = 2e7
_WORK_FOR_EVERY_NODE = 3e8
"""Work is counted in values read and written. After so much, only new kinds of node are checked."""
_WORK_OF_ANY_NODE = 2e4


@contextmanager
def audit(
    path: Path, samples: Iterable[Tensors], timeout: float, progress: Progress
) -> Iterator[SecondOpinion]:
    """The audit of a model on its first few samples. Its computations last for the block."""
    stepper = Stepper(Network(inlined(parse(path)), path.parent))
    config = BackendConfig("CPU", "", {}, {}, 1, 1, {})
    with ExitStack() as workers:
        runners = [UntimedRunner(Interpreter(), backend, timeout) for backend in _OTHER_RUNTIMES]
        others = [SubgraphRunner(workers.enter_context(one), config) for one in runners]
        auditor = _Auditor(stepper, [witnesses.runtime(stepper, one) for one in others])
        try:
            for number, feed in enumerate(islice(samples, _MOST_SAMPLES), 1):
                progress.detail(f"auditing sample {number}")
                auditor.check_zeros(feed, stepper.run(feed, auditor.settled))
                if auditor.work > _WORK_FOR_ANOTHER_SAMPLE:
                    break
        except ERRORS:
            yield SecondOpinion(Audit())  # Some node does not run apart from the others.
        else:
            yield auditor.opinion(number)


@dataclass
class _Auditor:
    stepper: Stepper
    runtimes: Sequence[Witness]
    work: float = 0
    checked: set[Step] = field(default_factory=set)
    confirming: dict[str, None] = field(default_factory=dict)
    operators: dict[Hashable, str] = field(default_factory=dict)
    """The kinds of node seen so far. The following say what became of some of them."""
    corrections: dict[Hashable, Witness] = field(default_factory=dict)
    dissents: dict[Hashable, Witness] = field(default_factory=dict)
    unconfirmed: set[Hashable] = field(default_factory=set)
    beyond_the_reference: set[Hashable] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.reference = witnesses.onnx_reference(self.stepper)

    def settled(self, step: Step, feed: Tensors) -> Tensors:
        """The result of a step that stands."""
        ours, kind = self.stepper.in_runtime(step, feed), step.kind(feed)
        is_new = kind not in self.operators
        self.operators[kind] = step.op
        if not (is_new or self.work < _WORK_FOR_EVERY_NODE):
            return self._computed(self.corrections, step, feed)
        self.checked.add(step)
        sizes = (array.size for array in (*feed.values(), *ours.values()))
        self.work += _WORK_OF_ANY_NODE + sum(sizes) + self.stepper.weight_count(step)
        is_decided = kind in self.corrections or kind in self.dissents or kind in self.unconfirmed
        if not (is_decided or is_random_operator(step.op, step.nodes[-1].proto.input)):
            self._vote(step, feed, ours)
        return self._computed(self.corrections, step, feed) if kind in self.corrections else ours

    def check_zeros(self, feed: Tensors, values: Tensors) -> None:
        """Dispute outputs of zeros if the reference alone, from start to end, gives other values.

        Each node may be right but for rounding, and yet no digit of a tiny result be left.
        """
        outputs = {n: values[n] for n in self.stepper.network.outputs if n in values}
        zeros = [n for n, a in outputs.items() if a.dtype.kind == "f" and a.size and not a.any()]
        if not zeros or self.work > _WORK_FOR_ANOTHER_SAMPLE:
            return
        kinds = self.operators.keys() - self.beyond_the_reference
        everywhere = dict.fromkeys(kinds, self.reference)
        stated = self.stepper.run(feed, partial(self._computed, everywhere))
        if any(stated[name].any() for name in zeros):
            self.dissents = everywhere | self.dissents

    def opinion(self, samples: int) -> SecondOpinion:
        """What was found on so many samples."""

        def named(kinds: Iterable[Hashable]) -> tuple[str, ...]:
            return tuple(sorted({self.operators[kind] for kind in kinds}))

        def run_with(substitutes: Mapping[Hashable, Witness]) -> Computation:
            compute = partial(self._computed, substitutes)
            return lambda feeds: (self.stepper.run(feed, compute) for feed in feeds)

        found = Audit(
            witnesses=tuple(self.confirming),
            samples=samples,
            nodes=len(self.stepper.steps),
            checked=len(self.checked),
            corrected=named(self.corrections),
            disputed=named(self.dissents),
            unconfirmed=named(self.unconfirmed),
        )
        return SecondOpinion(
            found,
            run_with(self.corrections) if self.corrections else None,
            run_with(self.corrections | self.dissents) if self.dissents else None,
        )

    def _vote(self, step: Step, feed: Tensors, ours: Tensors) -> None:
        """Hear one witness after another, until the result that stands is known."""
        kind, same = step.kind(feed), _Comparison(self.stepper, step, feed, ours)
        stated = None
        if kind not in self.beyond_the_reference:
            stated = self.reference.compute(step, feed, ours)
        is_right = stated is not None and same(ours, stated)
        if is_right or (stated is not None and witnesses.is_exact(step)):
            self.confirming[self.reference.name] = None
            if not is_right:
                self.corrections[kind] = self.reference
            return
        if stated is None or witnesses.is_shaky(step):
            stated = None
            self.beyond_the_reference.add(kind)
        dissenters = [] if stated is None else [self.reference]
        for witness in self.runtimes:
            if (theirs := witness.compute(step, feed, ours)) is None:
                continue
            if stated is not None and same(stated, theirs):
                # Wherever the reference and one runtime have agreed, they have been right.
                self.corrections[kind] = self.reference
                self.confirming |= dict.fromkeys([self.reference.name, witness.name])
                return
            # Against the reference, runtimes settle nothing: they have shared mistakes.
            if stated is None and same(ours, theirs):
                self.confirming[witness.name] = None
                return
            dissenters.append(witness)
        if dissenters:
            self.dissents[kind] = dissenters[0]
        else:
            self.unconfirmed.add(kind)

    def _computed(
        self, substitutes: Mapping[Hashable, Witness], step: Step, feed: Tensors
    ) -> Tensors:
        ours, witness = self.stepper.in_runtime(step, feed), substitutes.get(step.kind(feed))
        return (witness and witness.compute(step, feed, ours)) or ours


@dataclass
class _Comparison:
    """Tells whether two results of a step are the same, measuring its noise only if need be."""

    stepper: Stepper
    step: Step
    feed: Tensors
    ours: Tensors
    noise: dict[str, float] | None = None

    def __call__(self, first: Tensors, second: Tensors) -> bool:
        if self.step.op == "TopK":
            given = {one.name: one.i for one in self.step.nodes[-1].proto.attribute}
            if not given.get("sorted", 1):
                axis = given.get("axis", -1)
                first, second = (
                    {n: np.sort(a, axis) for n, a in r.items()} for r in (first, second)
                )
        # A value halfway between two levels may go either way.
        levels = int(self.step.op.startswith(QUANTISED))
        if agree(first, second, {}, levels):
            return True
        if self.noise is None:
            self.noise = self._measured_noise()
        return agree(first, second, self.noise, levels)

    def _measured_noise(self) -> dict[str, float]:
        random = np.random.RandomState(0)
        feed = {name: perturbed(a, PERTURBATION_ULPS, random) for name, a in self.feed.items()}
        found = {name: Moves(steps_are_noise=True) for name in self.ours}
        with suppress(*ERRORS):
            for name, array in self.stepper.in_runtime(self.step, feed).items():
                found[name].add(self.ours[name], [array])
        return {name: moves.largest for name, moves in found.items()}

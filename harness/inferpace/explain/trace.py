"""Every value of a model on one sample, as the reference runtime computes it."""

from collections.abc import Collection
from functools import partial

import onnx

from inferpace.cells import Precision
from inferpace.drift import noise
from inferpace.drift.perturbing import Outputs, estimate_noise, perturbed_inputs
from inferpace.drift.tolerance import Tolerance, tolerance_for
from inferpace.explain.network import Network
from inferpace.explain.subgraph_runner import SubgraphRunner
from inferpace.models.graph import Rewrite
from inferpace.tensors import Tensors


class Trace:
    """The values inside a model on one sample. Making one may raise CellFailure."""

    def __init__(
        self, network: Network, feed: Tensors, reference: SubgraphRunner, fixed: Collection[str]
    ) -> None:
        """Run the model. `fixed` names the masks and constants among the inputs."""
        self.network, self.feed = network, feed
        self._reference, self._fixed = reference, fixed
        self.values = feed | reference.run(network.with_all_outputs(), feed)
        self.outputs = {name: self.values[name] for name in network.outputs}

    def outputs_given(self, others: Tensors) -> Tensors:
        """The model's outputs if some values are replaced, and the rest is computed rightly."""
        others = {name: array.astype(self.values[name].dtype) for name, array in others.items()}
        values = self.values | others
        rest = self.network.descendants(others)
        if ends := [value for node in rest for value in node.writes if value in self.outputs]:
            subgraph = self.network.subgraph(rest, values, ends)
            values |= self._reference.run(subgraph.model, subgraph.feed)
        return {name: values[name] for name in self.outputs}

    def tolerances(
        self, model: onnx.ModelProto, feed: Tensors, expected: Tensors, precision: Precision
    ) -> dict[str, Tolerance]:
        """The tolerances of a subgraph's outputs, from its noise, measured as a pin's is."""

        def run_perturbed(perturb: Rewrite) -> Outputs:
            inputs = perturbed_inputs(feed, perturb, self._fixed)
            return partial(iter, [self._reference.run(model, inputs, perturb)])

        outputs = estimate_noise(partial(iter, [expected]), run_perturbed)
        return {name: _uncapped(output, precision) for name, output in outputs.items()}


def tightest_tolerances(expected: Tensors, precision: Precision) -> dict[str, Tolerance]:
    """The tolerances of a model with no noise. What passes them needs no noise measured."""
    zeros = dict.fromkeys(expected, 0.0)
    outputs = noise.summarise([expected], [zeros], zeros)
    return {name: tolerance_for(output, precision) for name, output in outputs.items()}


def _uncapped(output: noise.OutputNoise, precision: Precision) -> Tolerance:
    """A tolerance without the gate's cap, which here would blame a sensitive, correct node."""
    capped = tolerance_for(output, precision)
    if capped.max_abs is None:
        return capped
    return Tolerance(max_abs=max(capped.max_abs, noise.MARGIN * output.noise))

"""Every value of a model on one sample, as the reference runtime computes it."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

import onnx

from inferpace.cells import Precision
from inferpace.drift.noise import Noise
from inferpace.drift.perturbing import estimate_noise, perturbed_inputs, run_perturbed
from inferpace.drift.tolerance import Tolerance, tolerance_for
from inferpace.models.graph import Rewrite
from inferpace.models.onnx_network import Network
from inferpace.runner.subgraph_runner import SubgraphRunner
from inferpace.tensors import Outputs, Tensors


class Trace:
    """The values inside a model on one sample. Making one may raise CellFailure."""

    def __init__(
        self,
        network: Network,
        feed: Tensors,
        reference: SubgraphRunner,
        fixed: Collection[str],
        arithmetic: Precision,
    ) -> None:
        """Run the model. `fixed` names the masks and constants among the inputs."""
        self.network, self.feed = network, feed
        self._reference, self._fixed, self._arithmetic = reference, fixed, arithmetic
        self.values = feed | reference.run(network.with_all_outputs(), feed)
        self.outputs = {name: self.values[name] for name in network.outputs}
        self.random_nodes = {node for node in network.nodes if network.is_random(node, self.values)}
        """No other run need give the same results for these, so none can be called wrong."""
        self.repeatable_nodes = [node for node in network.nodes if node not in self.random_nodes]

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

        def run(perturb: Rewrite) -> Outputs:
            inputs = perturbed_inputs(feed, perturb, self._fixed)
            return partial(iter, [self._reference.run(model, inputs, perturb)])

        runs = run_perturbed(run, self._arithmetic)
        return _by_element(estimate_noise(partial(iter, [expected]), runs), precision)


def tightest_tolerances(expected: Tensors, precision: Precision) -> dict[str, Tolerance]:
    """The tolerances of a model with no noise. What passes them needs no noise measured."""
    return _by_element(Noise.assumed([expected], ulps=0), precision)


def _by_element(noise: Noise, precision: Precision) -> dict[str, Tolerance]:
    """Tolerances without a bound on relative errors, which would blame a sensitive, right node."""
    return {
        name: replace(tolerance_for(one, precision, noise.slices.get(name)), relative_error=None)
        for name, one in noise.outputs.items()
    }

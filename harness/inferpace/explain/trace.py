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
    def __init__(
        self, network: Network, feed: Tensors, reference: SubgraphRunner, fixed: Collection[str]
    ) -> None:
        """`fixed`: the masks and constants among the inputs. May raise CellFailure."""
        self.network, self.feed = network, feed
        self._reference, self._fixed = reference, fixed
        self.values = feed | reference.run(network.exposed(), feed)
        self.outputs = {name: self.values[name] for name in network.outputs}

    def outputs_given(self, others: Tensors) -> Tensors:
        """The model's outputs, had some values been these and all that follows been right."""
        others = {name: array.astype(self.values[name].dtype) for name, array in others.items()}
        values = self.values | others
        rest = self.network.descent(others)
        if ends := [value for node in rest for value in node.writes if value in self.outputs]:
            cut = self.network.cut(rest, values, ends)
            values |= self._reference.run(cut.model, cut.feed)
        return {name: values[name] for name in self.outputs}

    def tolerances(
        self, model: onnx.ModelProto, feed: Tensors, expected: Tensors, precision: Precision
    ) -> dict[str, Tolerance]:
        """From the rounding noise of a part of the model, measured as a pin's is."""

        def run_perturbed(perturb: Rewrite) -> Outputs:
            inputs = perturbed_inputs(feed, perturb, self._fixed)
            return partial(iter, [self._reference.run(model, inputs, perturb)])

        outputs = estimate_noise(partial(iter, [expected]), run_perturbed)
        return {name: _uncapped(output, precision) for name, output in outputs.items()}


def tightest_tolerances(expected: Tensors, precision: Precision) -> dict[str, Tolerance]:
    """Those of a model with no noise. What passes them needs no noise to be measured."""
    still = dict.fromkeys(expected, 0.0)
    outputs = noise.summarise([expected], [still], still)
    return {name: tolerance_for(output, precision) for name, output in outputs.items()}


def _uncapped(output: noise.OutputNoise, precision: Precision) -> Tolerance:
    """A cap keeps a gate from passing everything. Here it would blame a sensitive, correct node."""
    capped = tolerance_for(output, precision)
    if capped.max_abs is None:
        return capped
    return Tolerance(max_abs=max(capped.max_abs, noise.MARGIN * output.noise))

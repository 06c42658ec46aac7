"""Finding a model's inputs and outputs among OpenVINO's ports."""

from collections.abc import Collection, Sequence
from typing import Any

from inferpace.backends.types import BackendConfig
from inferpace.tensors import Tensors


def port_positions(ports: Sequence[Any], names: Collection[str]) -> dict[str, int]:
    """The index of the port that each name means.

    Unused inputs have no port, IR ports may have no name, and an input that reaches an output
    through a Dropout alone takes that output's name.
    """
    named = {name: index for index, port in enumerate(ports) for name in port.get_names()}
    return {
        name: named.get(name, place)
        for place, name in enumerate(names)
        if name in named or (place < len(ports) and ports[place].get_names().isdisjoint(names))
    }


def by_port(model: Any, by_name: dict[str, Any]) -> dict[int, Any]:
    """The same values by the index of their input."""
    return {index: by_name[name] for name, index in port_positions(model.inputs, by_name).items()}


def outputs_of(compiled: Any, request: Any, config: BackendConfig) -> Tensors:
    """Copies of a request's outputs, by name."""
    positions = port_positions(compiled.outputs, config.outputs)
    return {name: request.get_output_tensor(index).data.copy() for name, index in positions.items()}

"""What a model's callers can no longer do with another version of it."""

from collections.abc import Iterator

from inferpace.models.dimensions import describe
from inferpace.models.graph import Graph, TensorSpec


def interface_losses(old: Graph, new: Graph) -> Iterator[str]:
    """Each as the end of a sentence about the new model. A wider interface loses nothing."""
    old, new = old.as_exported, new.as_exported
    for name, port in old.inputs.items():
        if not (other := new.inputs.get(name)):
            yield f"has no input '{name}'"
        elif other.dtype != port.dtype:
            yield f"takes '{name}' as {other.dtype.name} instead of {port.dtype.name}"
        elif not _takes_every_shape(other, port):
            yield f"takes {describe(other)} instead of {describe(port)}"
    for name in new.inputs:
        if name not in old.inputs:
            yield f"needs another input, '{name}'"
    for name in old.outputs:
        before, after = old.output_types.get(name), new.output_types.get(name)
        if name not in new.outputs:
            yield f"has no output '{name}'"
        elif before and after and before != after:
            yield f"gives '{name}' as {after} instead of {before}"


def _takes_every_shape(new: TensorSpec, old: TensorSpec) -> bool:
    if new.shape is None:
        return True
    if old.shape is None or len(old.shape) != len(new.shape):
        return False
    sizes = zip(old.shape, new.shape, strict=True)
    return all(isinstance(after, str) or after == before for before, after in sizes)

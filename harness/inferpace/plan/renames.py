"""Following a model from one side's suite to the other's, where it has another name."""

import os
from itertools import product

from inferpace.plan.sides import Side
from inferpace.suite.schema import Model


def renames(old: Side, new: Side) -> dict[str, str]:
    """The new name of each model that kept its file's path or hash and lost its name."""
    gone, come = _only_in(old, new), _only_in(new, old)
    if not (set(gone) & set(old.resolved.models) or set(come) & set(new.resolved.models)):
        return {}
    likeness = {(a, b): _likeness(old, a, new, b) for a, b in product(gone, come)}
    found: dict[str, str] = {}
    for before, after in sorted(likeness, key=likeness.__getitem__, reverse=True):
        if likeness[before, after] and before not in found and after not in found.values():
            found[before] = after
    return found


def _only_in(side: Side, other: Side) -> list[str]:
    # A model that the call did not name has not been given the call's inputs.
    names = side.resolved.models if side.resolved.off_suite else side.suite.models
    return [name for name in names if name not in other.suite.models]


def _likeness(old: Side, old_name: str, new: Side, new_name: str) -> tuple[bool, ...]:
    """A key that sorts the likeliest rename last, and is empty for two different models.

    A file that is listed in several shapes has several names. Among those, the same inputs decide.
    """
    same_origin = _origin(old.suite.models[old_name]) == _origin(new.suite.models[new_name])
    old_model, new_model = old.models.find(old_name), new.models.find(new_name)
    if not (old_model and new_model):
        return (False,) if same_origin else ()
    before, after = old_model.main, new_model.main
    same_file = before.sha256 == after.sha256
    if not (same_origin or same_file):
        return ()
    same_values = before.samples.hashes == after.samples.hashes
    return same_values, before.samples.shapes == after.samples.shapes, same_origin, same_file


def _origin(model: Model) -> object:
    path = model.path and os.path.normpath(model.path)
    download = model.url, model.huggingface, model.file
    return path, model.package, download, model.build, model.operator

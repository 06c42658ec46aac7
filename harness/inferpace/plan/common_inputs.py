"""The inputs on which two sides are timed when each is judged on its own."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from inferpace.errors import InputError
from inferpace.inputs.samples import Samples
from inferpace.plan.sides import Side
from inferpace.runner.cell_run import CellPlan
from inferpace.suite.shapes import format_shapes


@dataclass(frozen=True)
class Feed:
    """What one side is given while it is timed."""

    samples: Samples
    images: Path | None

    def given_to(self, entry: CellPlan) -> CellPlan:
        job = replace(entry.job, shapes=self.samples.shapes)
        images = entry.images and self.images
        return replace(entry, job=job, inputs=self.samples.path, images=images)


@dataclass(frozen=True)
class CommonInputs:
    feeds: tuple[Feed, ...]
    """The base's and the head's, or none if no inputs fit both."""
    words: str
    """Which inputs these are, or why there are none."""


def common_inputs(base: Side, old_name: str, head: Side, new_name: str) -> CommonInputs | None:
    """None if the sides have the same inputs anyway. The head's are preferred."""
    old, new = base.subject(old_name), head.subject(new_name)
    if not (old and new) or old.samples.hashes == new.samples.hashes:
        return None
    sides = (base, old), (head, new)
    for role, giver in (("head", new), ("base", old)):
        with suppress(InputError):
            feeds = tuple(
                Feed(side.subjects.adapted(giver.samples, subject.graph), giver.images)
                for side, subject in sides
            )
            shapes = format_shapes(giver.samples.shapes)
            return CommonInputs(feeds, f"both sides were timed on the {role}'s inputs, {shapes}")
    if _sizes(old.samples) == _sizes(new.samples):  # Only their names or types differ.
        feeds = tuple(Feed(subject.samples, subject.images) for subject in (old, new))
        return CommonInputs(feeds, "each side was timed on its own inputs, of the same shapes")
    before, after = (format_shapes(subject.samples.shapes) for subject in (old, new))
    return CommonInputs(
        (),
        f"the base takes {before} and the head {after}, and neither takes the other's inputs, "
        "so their speed cannot be compared; pass --only drift to judge the outputs alone",
    )


def _sizes(samples: Samples) -> list[list[tuple[int, ...]]]:
    return [sorted(array.shape for array in sample.values()) for sample in samples]

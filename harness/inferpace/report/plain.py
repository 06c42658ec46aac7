"""What needs attention, as plain text."""

from collections.abc import Mapping, Sequence

from inferpace.history.alerts import Alert
from inferpace.units import printable

ALL_WELL = "Nothing needs attention."


def concerns_as_text(concerns: Sequence[Alert], damaged: Mapping[str, str]) -> str:
    entries = [
        "\n".join(
            map(
                printable,
                [
                    f"{concern.kind}: {concern.cell} on {concern.source or concern.machine}",
                    f"  {concern.what}",
                    f"  {', '.join([concern.where, *concern.changes])}",
                    f"  {concern.command}",
                ],
            )
        )
        for concern in concerns
    ]
    entries += [printable(f"damaged: {path}: {why}") for path, why in damaged.items()]
    return "\n\n".join(entries or [ALL_WELL]) + "\n"

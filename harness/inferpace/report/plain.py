"""What needs attention, as plain text."""

from collections.abc import Mapping, Sequence

from inferpace.history.alerts import Alert
from inferpace.units import printable

ALL_WELL = "Nothing needs attention."


def alerts_as_text(alerts: Sequence[Alert], damaged: Mapping[str, str]) -> str:
    """A paragraph for each alert and each damaged file."""
    entries = []
    for alert in alerts:
        title = f"{alert.kind}: {alert.cell} on {alert.source or alert.machine}"
        where = ", ".join([alert.where, *alert.changes])
        entries.append("\n  ".join(map(printable, [title, alert.what, where, alert.command])))
    entries += [printable(f"damaged: {path}: {why}") for path, why in damaged.items()]
    return "\n\n".join(entries or [ALL_WELL]) + "\n"

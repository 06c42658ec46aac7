"""The result of `report`."""

from dataclasses import dataclass
from pathlib import Path

from inferpace.errors import ExitCode
from inferpace.history.alerts import Alert
from inferpace.history.assessment import Assessment
from inferpace.history.caveats import Caveat
from inferpace.report.pages import AsvLink
from inferpace.results.base import CommandResult


@dataclass(frozen=True)
class ReportResult(CommandResult):
    """Where a report was written, and what it says needs attention."""

    folder: Path
    assessment: Assessment
    damaged: dict[str, str]
    asv: AsvLink

    json_keys = ("concerns", "caveats", "damaged")

    @property
    def alerts(self) -> list[Alert]:
        """An alert for each trouble of each cell on each machine, the gravest first."""
        return self.assessment.alerts

    @property
    def caveats(self) -> list[Caveat]:
        """What the report cannot tell."""
        return self.assessment.caveats

    @property
    def concerns(self) -> list[dict[str, object]]:
        """The alerts as `--json` has them, each with the command that shows it again."""
        return [vars(one) | {"what": one.what, "command": one.command} for one in self.alerts]

    @property
    def exit_code(self) -> ExitCode:
        return ExitCode.OK

"""All that a results folder holds, as `load_results` returns it."""

from dataclasses import dataclass

from inferpace.errors import ExitCode
from inferpace.results.base import CommandResult
from inferpace.results.inconclusive import uncompared, unmeasured
from inferpace.results.records import Record


@dataclass(frozen=True)
class StoredResults(CommandResult):
    """Every cell in the records of a results folder."""

    cells: list[Record]
    """The oldest first. Each has its `run`, and its `commit` if it entered the history."""
    damaged: dict[str, str]
    """What is wrong with each file that could not be read whole."""

    json_keys = ("cells", "damaged")

    @property
    def latest(self) -> list[Record]:
        """The cells of the command that was stored last."""
        return [cell for cell in self.cells if cell.run.id == self.cells[-1].run.id]

    @property
    def exit_code(self) -> ExitCode:
        """The code that the `latest` cells earn. With damaged files, or no cells, it is never 0."""
        if not (cells := self.latest):
            return ExitCode.NO_ANSWER
        if cells[0].sides:
            faults, unanswered = any(cell.failed for cell in cells), uncompared(cells, ())
        else:
            faults, unanswered = any(cell.is_fault for cell in cells), unmeasured(cells)
        return ExitCode.of(faults, [*unanswered, *self.damaged])

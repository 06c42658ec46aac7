"""The result of `report`, and the server that shows its folder."""

from dataclasses import dataclass
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from inferpace.errors import ExitCode, InputError
from inferpace.history.alerts import Alert
from inferpace.report.pages import AsvLink
from inferpace.results.base import CommandResult


@dataclass(frozen=True)
class ReportResult(CommandResult):
    """Where a report was written, and what it says needs attention."""

    folder: Path
    alerts: list[Alert]
    damaged: dict[str, str]
    asv: AsvLink

    json_keys = ("concerns", "damaged")

    @property
    def concerns(self) -> list[dict[str, object]]:
        """The alerts as `--json` has them, each with the command that shows it again."""
        return [vars(alert) | {"command": alert.command} for alert in self.alerts]

    @property
    def exit_code(self) -> ExitCode:
        return ExitCode.OK


def server_for(folder: Path, port: int) -> ThreadingHTTPServer:
    """A server of the folder on 127.0.0.1. Port 0 means any free one."""
    try:
        return ThreadingHTTPServer(
            ("127.0.0.1", port), partial(SimpleHTTPRequestHandler, directory=folder)
        )
    except OSError as error:
        raise InputError(f"Cannot serve on port {port}: {error}. Choose another --port.") from None

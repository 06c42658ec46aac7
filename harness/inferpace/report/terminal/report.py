"""What `inferpace report` prints, and its server."""

from inferpace.commands.report import Report, server_for
from inferpace.report.plain import concerns_as_text
from inferpace.report.terminal.console import say


def show(report: Report, port: int | None) -> None:
    """With a port, go on to serve the report until interrupted."""
    say(concerns_as_text(report.concerns, report.damaged))
    if report.asv.remark:
        subject = "asv's site" if report.asv.published else "No asv site"
        say(f"{subject}: {report.asv.remark}.", "yellow")
    say(f"Open {(report.folder / 'index.html').as_uri()}")
    if port is not None:
        with server_for(report.folder, port) as server:
            say(f"Serving on http://127.0.0.1:{server.server_port}/ until Ctrl-C")
            server.serve_forever()

"""What `inferpace report` prints, and its server."""

from inferpace.report.plain import assessment_as_text
from inferpace.report.result import ReportResult
from inferpace.report.serving import server_for
from inferpace.report.terminal.console import say


def show_report(report: ReportResult, port: int | None) -> None:
    """Print what needs attention. With a port, go on to serve the report until interrupted."""
    say(assessment_as_text(report.assessment))
    if report.asv.remark:
        subject = "asv's site" if report.asv.published else "No asv site"
        say(f"{subject}: {report.asv.remark}.", "yellow")
    say(f"Open {(report.folder / 'index.html').as_uri()}")
    if port is not None:
        with server_for(report.folder, port) as server:
            say(f"Serving on http://127.0.0.1:{server.server_port}/ until Ctrl-C")
            server.serve_forever()

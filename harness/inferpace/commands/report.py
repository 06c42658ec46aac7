"""`inferpace report`: one folder that shows all the results and needs no network."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from inferpace.errors import InputError
from inferpace.history.assessment import Assessment
from inferpace.history.reading import History
from inferpace.progress import Progress
from inferpace.report import asv_site
from inferpace.report.asv_scripts import ScriptsUnavailable, fetch_scripts
from inferpace.report.markdown import assessment_as_markdown
from inferpace.report.pages import AsvLink, write_pages
from inferpace.report.plain import assessment_as_text
from inferpace.report.result import ReportResult
from inferpace.report.spreadsheets import write_spreadsheets
from inferpace.suite.project import Project
from inferpace.system.files import drafts_in, require_writable
from inferpace.system.serialising import FORMAT, dumps

_MARKER = ".inferpace-report"


def report(
    project: Project, out: Path | None, progress: Progress, *, with_asv: bool
) -> ReportResult:
    """Write the report into `out`, by default `.asv/report`."""
    folder = (out or project.root / ".asv" / "report").absolute()
    _require_ours(folder)
    progress.announce("Reading the results")
    history = History.read(project, progress)
    assessment = Assessment.of(history, progress)
    obstacle = asv_site.obstacle(history) if with_asv else "--no-asv was given"
    link = AsvLink(not obstacle, obstacle)
    scripts = None
    if link.published:
        try:
            scripts = fetch_scripts()
        except ScriptsUnavailable as error:
            link = AsvLink(True, f"it needs the network for its scripts, as {error}")

    def write_front(asv: AsvLink) -> None:
        with _drafting(folder) as draft:
            write_pages(history, assessment, draft, asv)
            write_spreadsheets(history, assessment, draft)
            for suffix, render in (("txt", assessment_as_text), ("md", assessment_as_markdown)):
                (draft / f"regressions.{suffix}").write_text(render(assessment), encoding="utf-8")

    write_front(link)
    if link.published:
        progress.announce("The front page is ready. Publishing asv's site")
        try:
            with _drafting(folder) as draft:
                asv_site.publish(history, scripts, draft / "asv")
        except InputError as error:
            link = AsvLink(False, f"asv failed: {error}")
            write_front(link)
    if not link.published:
        shutil.rmtree(folder / "asv", ignore_errors=True)
    return ReportResult(folder, assessment, history.damaged, link)


def _require_ours(folder: Path) -> None:
    require_writable(folder / _MARKER)
    if folder.is_dir() and any(folder.iterdir()) and not (folder / _MARKER).exists():
        raise InputError(f"{folder} holds other files. Give --out a new or empty folder.")


@contextmanager
def _drafting(folder: Path) -> Iterator[Path]:
    """A draft folder, whose entries then replace their namesakes in `folder`. The rest stay."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).write_text(dumps({"format": FORMAT}), encoding="utf-8")
    with drafts_in(folder) as drafts:
        (draft := drafts / "new").mkdir()
        yield draft
        for entry in list(draft.iterdir()):
            if (target := folder / entry.name).is_dir():
                target.rename(drafts / f"old-{entry.name}")
            entry.replace(target)

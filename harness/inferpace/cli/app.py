"""The commands. Each imports its workflow only when it is called, so that `--help` is quick."""

import signal
import sys
from typing import Annotated

import typer

from inferpace.cli import options
from inferpace.errors import Exit, InputError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
baseline = typer.Typer(no_args_is_help=True, help="Pin and check the outputs that define right.")
app.add_typer(baseline, name="baseline")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib import metadata

        print(f"inferpace {metadata.version('inferpace')}")
        raise typer.Exit


@app.callback()
def _inferpace(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """How fast is a model here, is it still right, and did that just change?

    Exit codes: 0 all well, 1 a fault was found, 2 a wrong call or input, 3 no answer.
    """


@app.command()
def run(
    models: options.Models = None,
    suite: options.Suite = None,
    backends: options.Backends = None,
    devices: options.Devices = None,
    shape: options.Shape = None,
    inputs: options.Inputs = None,
    threads: options.Threads = None,
    timeout: options.Timeout = None,
    only: options.Only = None,
    quick: options.Quick = False,
    json: options.Json = None,
) -> None:
    """Measure the speed and drift of models on every backend."""
    from inferpace.cli import run_view, terminal
    from inferpace.files import require_writable
    from inferpace.workflows import run as workflow
    from inferpace.workflows.selecting import Request

    request = Request(
        models or [],
        suite,
        backends or [],
        devices or [],
        shape,
        inputs,
        threads,
        timeout,
        only,
        quick,
    )
    require_writable(json)
    with terminal.progress() as progress:
        result = workflow.run(request, progress)
    run_view.show(result)
    if json:
        terminal.write_json(json, result.to_json())
    raise typer.Exit(result.exit)


@app.command("devices")
def list_devices(suite: options.Suite = None, json: options.Json = None) -> None:
    """List what can run here, and what would disturb a measurement."""
    from inferpace.cli import devices_view, terminal
    from inferpace.suite.project import Project
    from inferpace.workflows.devices import survey

    with terminal.progress() as progress:
        result = survey(Project.find(suite), progress)
    devices_view.show(result)
    if json:
        terminal.write_json(json, result.to_json())


@baseline.command()
def pin(models: options.SuiteModels = None, suite: options.Suite = None) -> None:
    """Store today's reference outputs under baselines/."""
    from inferpace.cli import pins_view, terminal
    from inferpace.suite.project import Project
    from inferpace.workflows import pinning

    with terminal.progress() as progress:
        reports = pinning.pin(Project.find(suite), models or [], progress)
    pins_view.show(reports)
    raise typer.Exit(pinning.exit_code(reports))


@baseline.command()
def status(models: options.SuiteModels = None, suite: options.Suite = None) -> None:
    """Say whether each pin still fits its model and inputs."""
    from inferpace.cli import pins_view
    from inferpace.suite.project import Project
    from inferpace.workflows import pinning

    reports = pinning.status(Project.find(suite), models or [])
    pins_view.show(reports)
    raise typer.Exit(pinning.exit_code(reports))


def main() -> None:
    if sys.platform == "win32":
        _refuse("inferpace suspends processes with POSIX signals. On Windows, run it in WSL.")
    # As on Ctrl-C, workers and scratch folders are cleared away on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="inferpace")
    except InputError as error:
        _refuse(str(error))
    except OSError as error:
        _refuse(f"{error}. Check that place's permissions and free space.")


def _refuse(message: str) -> None:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(Exit.MISTAKE)

"""The commands. Each imports what it needs only when it is called, so that `--help` is quick."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from inferpace.cli import options
from inferpace.errors import InputError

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
    prompts: options.Prompts = None,
    prompt_tokens: options.PromptTokens = None,
    new_tokens: options.NewTokens = None,
    expected: options.Expected = None,
    pytorch: options.PyTorch = None,
    labels: options.Labels = None,
    classes: options.Classes = None,
    task: options.Task = None,
    max_drop: options.MaxDrop = None,
    threads: options.Threads = None,
    timeout: options.Timeout = None,
    only: options.Only = None,
    runtimes: options.With = None,
    requests: options.Requests = None,
    quick: options.Quick = False,
    machine: options.Machine = None,
    json: options.Json = None,
) -> None:
    """Measure the speed and drift of models on every backend."""
    from inferpace import api
    from inferpace.cli.output import perform
    from inferpace.report.terminal.run import show_run

    measure = partial(
        api.run,
        models,
        suite=suite,
        backends=backends,
        devices=devices,
        shape=shape,
        inputs=inputs,
        prompts=prompts,
        prompt_tokens=prompt_tokens,
        new_tokens=new_tokens,
        expected=expected,
        pytorch=pytorch,
        labels=labels,
        classes=classes,
        task=task,
        max_drop=max_drop,
        threads=threads,
        timeout=timeout,
        only=only,
        runtimes=runtimes,
        requests=requests,
        quick=quick,
        machine=machine,
    )
    perform(lambda progress: measure(progress=progress), show_run, json)


@app.command()
def compare(
    models: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[MODEL]...",
            help="BASE and HEAD files; or, with --base or --head, the models to run under both.",
        ),
    ] = None,
    base: options.Base = None,
    head: options.Head = None,
    bounds: Annotated[
        list[str] | None,
        typer.Option("--bound", metavar="[OUTPUT=]SIZE", help="How far two backends may differ."),
    ] = None,
    suite: options.Suite = None,
    backends: options.Backends = None,
    devices: options.Devices = None,
    shape: options.Shape = None,
    renames: options.Renames = None,
    inputs: options.Inputs = None,
    prompts: options.Prompts = None,
    prompt_tokens: options.PromptTokens = None,
    new_tokens: options.NewTokens = None,
    expected: options.Expected = None,
    pytorch: options.PyTorch = None,
    labels: options.Labels = None,
    classes: options.Classes = None,
    task: options.Task = None,
    max_drop: options.MaxDrop = None,
    runtimes: options.With = None,
    threads: options.Threads = None,
    timeout: options.Timeout = None,
    only: options.Only = None,
    thresholds: options.Threshold = None,
    budget: options.Budget = None,
    json: options.Json = None,
    markdown: options.Markdown = None,
    junit: options.Junit = None,
    html: options.Html = None,
    machine: options.Machine = None,
) -> None:
    """Say whether one model file, or one runtime, is worse than another."""
    from inferpace import api
    from inferpace.cli.output import perform_gate

    judge = partial(
        api.compare,
        base,
        head,
        models=models or [],
        suite=suite,
        backends=backends,
        devices=devices,
        shape=shape,
        renames=renames,
        inputs=inputs,
        prompts=prompts,
        prompt_tokens=prompt_tokens,
        new_tokens=new_tokens,
        expected=expected,
        pytorch=pytorch,
        labels=labels,
        classes=classes,
        task=task,
        max_drop=max_drop,
        threads=threads,
        timeout=timeout,
        only=only,
        runtimes=runtimes,
        thresholds=thresholds,
        budget=budget,
        bounds=bounds,
        machine=machine,
    )
    perform_gate(lambda progress: judge(progress=progress), json, markdown, junit, html)


@app.command()
def continuous(
    base: Annotated[str, typer.Argument(help="The commit to compare against.")],
    head: Annotated[
        str | None, typer.Argument(help="Default: the working tree, committed or not.")
    ] = None,
    accept_baseline: Annotated[
        bool, typer.Option("--accept-baseline", help="Judge the head by its own pins and limits.")
    ] = False,
    models: options.Named = None,
    suite: options.Suite = None,
    backends: options.Backends = None,
    devices: options.Devices = None,
    threads: options.Threads = None,
    timeout: options.Timeout = None,
    only: options.Only = None,
    times_unchanged: options.All = False,
    thresholds: options.Threshold = None,
    max_drop: options.MaxDrop = None,
    budget: options.Budget = None,
    json: options.Json = None,
    markdown: options.Markdown = None,
    junit: options.Junit = None,
    html: options.Html = None,
    machine: options.Machine = None,
) -> None:
    """Say whether a commit is worse than another: the gate for CI."""
    from inferpace.cli.output import perform_gate
    from inferpace.commands.continuous import continuous
    from inferpace.plan.options import parse_options

    asked = parse_options(
        models,
        suite=suite,
        backends=backends,
        devices=devices,
        threads=threads,
        timeout=timeout,
        only=only,
        times_unchanged=times_unchanged,
        thresholds=thresholds,
        max_drop=max_drop,
        budget=budget,
        machine=machine,
    )
    gate = partial(continuous, asked, base, head, accept_baseline=accept_baseline)
    perform_gate(gate, json, markdown, junit, html)


@app.command()
def history(
    revisions: Annotated[
        str, typer.Argument(metavar="RANGE", help="v1.0..main, or HEAD for every commit.")
    ],
    models: options.Named = None,
    suite: options.Suite = None,
    backends: options.Backends = None,
    devices: options.Devices = None,
    timeout: options.Timeout = None,
    only: options.Only = None,
    times_unchanged: options.All = False,
    machine: options.Machine = None,
    json: options.Json = None,
) -> None:
    """Measure the commits that have no results yet."""
    from inferpace.cli.output import perform
    from inferpace.commands.history import history
    from inferpace.plan.options import parse_options
    from inferpace.report.terminal.history import show_history

    asked = parse_options(
        models,
        suite=suite,
        backends=backends,
        devices=devices,
        timeout=timeout,
        only=only,
        times_unchanged=times_unchanged,
        machine=machine,
    )
    perform(partial(history, asked, revisions), show_history, json)


@app.command()
def bisect(
    good: Annotated[str, typer.Argument(help="A commit, or a release: onnxruntime==1.18.0.")],
    bad: Annotated[str, typer.Argument(help="A later commit, or another release.")],
    models: options.Models = None,
    suite: options.Suite = None,
    backends: options.Backends = None,
    devices: options.Devices = None,
    shape: options.Shape = None,
    inputs: options.Inputs = None,
    prompts: options.Prompts = None,
    prompt_tokens: options.PromptTokens = None,
    new_tokens: options.NewTokens = None,
    expected: options.Expected = None,
    pytorch: options.PyTorch = None,
    labels: options.Labels = None,
    classes: options.Classes = None,
    task: options.Task = None,
    max_drop: options.MaxDrop = None,
    threads: options.Threads = None,
    timeout: options.Timeout = None,
    only: options.Only = None,
    thresholds: options.Threshold = None,
    budget: options.Budget = None,
    json: options.Json = None,
) -> None:
    """Find the first commit or release with a slowdown, drift or crash."""
    from inferpace.cli.output import perform
    from inferpace.commands.bisect import bisect
    from inferpace.plan.options import parse_options
    from inferpace.report.terminal.comparison import show_bisection

    asked = parse_options(
        models,
        suite=suite,
        backends=backends,
        devices=devices,
        shape=shape,
        inputs=inputs,
        prompts=prompts,
        prompt_tokens=prompt_tokens,
        new_tokens=new_tokens,
        expected=expected,
        pytorch=pytorch,
        labels=labels,
        classes=classes,
        task=task,
        max_drop=max_drop,
        threads=threads,
        timeout=timeout,
        only=only,
        thresholds=thresholds,
        budget=budget,
    )
    perform(partial(bisect, asked, good, bad), show_bisection, json)


@app.command()
def explain(
    models: Annotated[
        list[str],
        typer.Argument(
            metavar="MODEL [HEAD]", help="A file, a name from the suite or ops:NAME; or two models."
        ),
    ],
    base: options.Base = None,
    head: options.Head = None,
    suite: options.Suite = None,
    backends: options.Backends = None,
    devices: options.Devices = None,
    shape: options.Shape = None,
    renames: options.Renames = None,
    inputs: options.Inputs = None,
    expected: options.Expected = None,
    pytorch: options.PyTorch = None,
    labels: options.Labels = None,
    classes: options.Classes = None,
    task: options.Task = None,
    max_drop: options.MaxDrop = None,
    runtimes: options.With = None,
    threads: options.Threads = None,
    timeout: options.Timeout = None,
    only: Annotated[
        str | None, typer.Option(metavar="LIST", help="drift or latency. Default: both.")
    ] = None,
    reproducer: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write the faulty nodes and a script for a bug report."),
    ] = None,
    json: options.Json = None,
) -> None:
    """Find the nodes where drift starts, and the layers that take the time."""
    from inferpace.cli.output import perform
    from inferpace.commands.explain import explain
    from inferpace.plan.options import listed, parse_options
    from inferpace.report.terminal.explain import show_explanation

    asked = parse_options(
        models,
        suite=suite,
        backends=backends,
        devices=devices,
        shape=shape,
        renames=renames,
        inputs=inputs,
        expected=expected,
        pytorch=pytorch,
        labels=labels,
        classes=classes,
        task=task,
        max_drop=max_drop,
        runtimes=runtimes,
        threads=threads,
        timeout=timeout,
        only=only,
    )
    perform(partial(explain, asked, listed(base), listed(head), reproducer), show_explanation, json)


@app.command()
def init(
    models: Annotated[
        list[str] | None,
        typer.Argument(metavar="[MODEL]...", help="ONNX or IR files. None: all in the repository."),
    ] = None,
    backends: options.Backends = None,
    devices: options.Devices = None,
    shape: options.Shape = None,
    inputs: options.Inputs = None,
    prompts: options.Prompts = None,
    prompt_tokens: options.PromptTokens = None,
    new_tokens: options.NewTokens = None,
    expected: options.Expected = None,
    pytorch: options.PyTorch = None,
    labels: options.Labels = None,
    classes: options.Classes = None,
    task: options.Task = None,
    max_drop: options.MaxDrop = None,
) -> None:
    """Make this git repository ready, or add models to its suite."""
    from inferpace.cli.output import perform
    from inferpace.commands.init import init
    from inferpace.plan.options import parse_options
    from inferpace.report.terminal.baseline import show_init

    asked = parse_options(
        models,
        backends=backends,
        devices=devices,
        shape=shape,
        inputs=inputs,
        prompts=prompts,
        prompt_tokens=prompt_tokens,
        new_tokens=new_tokens,
        expected=expected,
        pytorch=pytorch,
        labels=labels,
        classes=classes,
        task=task,
        max_drop=max_drop,
    )
    perform(partial(init, asked), show_init)


@app.command()
def report(
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where to write it. Default: .asv/report.")
    ] = None,
    serve: Annotated[bool, typer.Option("--serve", help="Then serve it on 127.0.0.1.")] = False,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="Default: a free one.", show_default=False)
    ] = 0,
    no_asv: Annotated[
        bool,
        typer.Option("--no-asv", help="Leave out asv's site, which is slow on long histories."),
    ] = False,
    suite: options.Suite = None,
    json: options.Json = None,
) -> None:
    """Write the HTML report, and list what needs attention."""
    from inferpace.cli.output import perform
    from inferpace.commands.report import report
    from inferpace.report.terminal.report import show_report
    from inferpace.suite.project import Project

    write = partial(report, Project.find(suite), out, with_asv=not no_asv)
    perform(write, partial(show_report, port=port if serve else None), json)


@app.command()
def sweep(
    models: options.Models = None,
    hosts: Annotated[
        str | None, typer.Option(metavar="A,B", help="Measure on these hosts, over SSH.")
    ] = None,
    slurm: Annotated[
        str | None,
        typer.Option(metavar="A,B", help="Measure on Slurm's nodes with these features."),
    ] = None,
    tune: Annotated[
        bool,
        typer.Option("--tune", help="Let each of those machines try its devices and settings."),
    ] = False,
    thread_counts: Annotated[
        str | None,
        typer.Option("--threads", metavar="LIST", help="The threads to try: 1,4,auto."),
    ] = None,
    batch: Annotated[
        str | None, typer.Option(metavar="LIST", help="The batch sizes to try.")
    ] = None,
    requests: options.Requests = None,
    max_latency: Annotated[
        str | None, typer.Option(metavar="TIME", help="Recommend nothing slower than this: 20ms.")
    ] = None,
    ssh_config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="In place of ~/.ssh/config.")
    ] = None,
    remote_python: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="The hosts' Python, if it is not on their PATH."),
    ] = None,
    host_timeout: Annotated[
        float,
        typer.Option(metavar="SECONDS", min=2, max=1e6, help="When a silent host counts as lost."),
    ] = 30,
    suite: options.Suite = None,
    backends: options.Backends = None,
    devices: options.Devices = None,
    shape: options.Shape = None,
    inputs: options.Inputs = None,
    prompts: options.Prompts = None,
    prompt_tokens: options.PromptTokens = None,
    new_tokens: options.NewTokens = None,
    expected: options.Expected = None,
    pytorch: options.PyTorch = None,
    labels: options.Labels = None,
    classes: options.Classes = None,
    task: options.Task = None,
    max_drop: options.MaxDrop = None,
    timeout: options.Timeout = None,
    only: options.Only = None,
    runtimes: options.With = None,
    quick: options.Quick = False,
    machine: options.Machine = None,
    json: options.Json = None,
) -> None:
    """Find the best device and settings on this machine, or set machines against each other."""
    from inferpace.cli.output import perform
    from inferpace.commands.sweep import sweep
    from inferpace.plan.grid import Grid
    from inferpace.plan.options import parse_options
    from inferpace.report.terminal.run import show_run
    from inferpace.report.terminal.sweep import show_remote_sweep

    asked = parse_options(
        models,
        suite=suite,
        backends=backends,
        devices=devices,
        shape=shape,
        inputs=inputs,
        prompts=prompts,
        prompt_tokens=prompt_tokens,
        new_tokens=new_tokens,
        expected=expected,
        pytorch=pytorch,
        labels=labels,
        classes=classes,
        task=task,
        max_drop=max_drop,
        timeout=timeout,
        only=only,
        runtimes=runtimes,
        quick=quick,
        machine=machine,
    )
    grid = Grid.parse(thread_counts, batch, requests, max_latency)
    if hosts is None and (ssh_config or remote_python):
        raise InputError("--ssh-config and --remote-python are for --hosts. Name some.")
    if hosts is None and slurm is None:
        perform(partial(sweep, asked, grid), show_run, json)
    try:
        from inferpace.commands.sweep_remote import Fleet, sweep_remote
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs {error.name}. Install inferpace again with its extra, as in "
            "`pip install 'path/to/inferpace[sweep]'`."
        ) from None
    fleet = Fleet(hosts, slurm, ssh_config, remote_python, host_timeout, tune)
    perform(partial(sweep_remote, asked, fleet, grid), show_remote_sweep, json)


@app.command()
def merge(
    places: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="Results folders from other machines.")
    ],
    suite: options.Suite = None,
    json: options.Json = None,
) -> None:
    """Take in records that were made elsewhere."""
    from inferpace.cli.output import perform
    from inferpace.commands.merge import merge
    from inferpace.report.terminal.sweep import show_merge
    from inferpace.suite.project import Project

    perform(partial(merge, Project.find(suite), places), show_merge, json)


@app.command("devices")
def list_devices(
    check: Annotated[
        bool, typer.Option("--check", help="Also run a small known model on each device.")
    ] = False,
    suite: options.Suite = None,
    backends: options.Backends = None,
    named: options.Devices = None,
    runtimes: options.With = None,
    json: options.Json = None,
) -> None:
    """List what can run here and what the rest needs, or check that it can be trusted."""
    from inferpace.cli.output import perform
    from inferpace.commands.devices import devices
    from inferpace.plan.options import parse_options
    from inferpace.report.terminal.devices import show_devices

    asked = parse_options(suite=suite, backends=backends, devices=named, runtimes=runtimes)
    perform(partial(devices, asked, check=check), show_devices, json)


@baseline.command()
def pin(models: options.SuiteModels = None, suite: options.Suite = None) -> None:
    """Store today's reference outputs under baselines/."""
    from inferpace.cli.output import perform
    from inferpace.commands.baseline import pin
    from inferpace.report.terminal.baseline import show_pins
    from inferpace.suite.project import Project

    perform(partial(pin, Project.find(suite), models or []), show_pins)


@baseline.command()
def status(models: options.SuiteModels = None, suite: options.Suite = None) -> None:
    """Say whether each pin still fits its model and inputs."""
    from inferpace.cli.output import perform
    from inferpace.commands.baseline import status
    from inferpace.report.terminal.baseline import show_pins
    from inferpace.suite.project import Project

    perform(lambda _: status(Project.find(suite), models or []), show_pins)

"""What `inferpace devices` prints."""

import platform
from importlib import metadata

from inferpace.report.terminal.console import console, say
from inferpace.report.terminal.text_table import TextTable
from inferpace.results.devices import Check, DeviceChecks, DevicesResult, UnusedCard

_COLUMNS = {"started": "started", "placed": "ran on", "right": "right", "cold": "cold start"}
_MARKS = {True: "yes", False: "NO", None: "unknown"}


def show_devices(survey: DevicesResult) -> None:
    """Print each backend's devices, then their checks or else what the missing ones need."""
    machine = survey.machine
    say(f"{machine['machine']}: {machine.get('cpu')}, {survey.usable_cores} usable cores")
    if survey.checked is not None:
        ours = f"inferpace {metadata.version('inferpace')}, Python {platform.python_version()}"
        say(f"{ours}, {platform.platform()}")
    print()
    grid = TextTable(["backend", "version", "device", ""])
    for found in survey.backends:
        for device, description in found.devices.items() or [("none", found.reason or "")]:
            label = "software: " if device in found.software else ""
            grid.add_row(found.backend, found.version, device, label + description)
    console().print(grid)
    print()
    if survey.checked is None:
        _show_missing(survey)
    else:
        _show_checks(survey.checked)
    for card in survey.cards:
        _show_card(card)
    for disturbance in survey.disturbances:
        say(f"May disturb a measurement: {disturbance}.", "yellow")
    if not survey.disturbances:
        say("No load, governor, quota or battery was found that would disturb a measurement.")


def _show_missing(survey: DevicesResult) -> None:
    if any(found.missing for found in survey.backends):
        grid = TextTable(["backend", "cannot run on", ""])
        for found in survey.backends:
            for kind, need in found.missing.items():
                grid.add_row(found.backend, kind, need)
        console().print(grid)
        print()


def _show_card(card: UnusedCard) -> None:
    if card.obstacle:
        say(f"{card.name} cannot be used: {card.obstacle}.\n", "yellow")
    for device, command in card.commands.items():
        say(
            f"To use {card.name} as {device}, this installs all that it needs and checks it:",
            "bold",
        )
        print(f"  {command}")  # On one line, however narrow the terminal, so that it can be pasted.
    if card.commands:
        say("Then give `run` the same -d and --with, or list those releases in runtimes.txt.\n")


def _show_checks(checked: list[DeviceChecks]) -> None:
    if not checked:
        say("No answer: none of these backends has a device.\n", "yellow")
        return
    grid = TextTable(["backend", "device", *_COLUMNS.values()])
    for one in checked:
        entries = {check.name: _entry(check) for check in one.checks}
        grid.add_row(one.backend, one.device, *(entries.get(name, "") for name in _COLUMNS))
    console().print(grid)
    print()
    doubts = [(one, check) for one in checked for check in one.checks if not check.passed]
    for one, check in doubts:
        words = f"{_COLUMNS[check.name]}: {_MARKS[check.passed]}: {check.detail}"
        say(f"{one.backend} {one.device}, {words}", "yellow" if check.passed is None else "red")
    if not doubts:
        say("Every device passed every check.", "green")


def _entry(check: Check) -> str:
    mark = _MARKS[check.passed]
    return f"{mark}: {check.detail}" if check.passed and check.detail else mark

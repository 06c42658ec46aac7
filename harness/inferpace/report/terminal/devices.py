"""The table of `inferpace devices`."""

from rich.table import Table

from inferpace.commands.devices import BackendDevices, Survey
from inferpace.report.terminal.console import console, say, table


def show(survey: Survey) -> None:
    machine = survey.machine
    say(f"{machine['machine']}: {machine.get('cpu')}, {survey.usable_cores} usable cores\n")
    grid = table(["backend", "version", "device", ""])
    for offer in survey.backends:
        for device, description in offer.devices.items() or [("none", offer.reason or "")]:
            label = "software: " if device in offer.software else ""
            grid.add_row(offer.backend, offer.version, device, label + description)
    console().print(grid)
    print()
    if any(offer.missing for offer in survey.backends):
        console().print(_missing(survey.backends))
        print()
    for disturbance in survey.disturbances:
        say(f"May disturb a measurement: {disturbance}.", "yellow")
    if not survey.disturbances:
        say("No load, governor, quota or battery was found that would disturb a measurement.")


def _missing(offers: list[BackendDevices]) -> Table:
    grid = table(["backend", "cannot run on", ""])
    for offer in offers:
        for kind, need in offer.missing.items():
            grid.add_row(offer.backend, kind, need)
    return grid

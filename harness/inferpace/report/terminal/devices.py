"""The table of `inferpace devices`."""

from inferpace.report.terminal.console import console, say, table
from inferpace.results.maintenance import DevicesResult


def show_devices(survey: DevicesResult) -> None:
    """Print each backend's devices, what the missing ones need, and any disturbance."""
    machine = survey.machine
    say(f"{machine['machine']}: {machine.get('cpu')}, {survey.usable_cores} usable cores\n")
    grid = table(["backend", "version", "device", ""])
    for found in survey.backends:
        for device, description in found.devices.items() or [("none", found.reason or "")]:
            label = "software: " if device in found.software else ""
            grid.add_row(found.backend, found.version, device, label + description)
    console().print(grid)
    print()
    if any(found.missing for found in survey.backends):
        grid = table(["backend", "cannot run on", ""])
        for found in survey.backends:
            for kind, need in found.missing.items():
                grid.add_row(found.backend, kind, need)
        console().print(grid)
        print()
    for disturbance in survey.disturbances:
        say(f"May disturb a measurement: {disturbance}.", "yellow")
    if not survey.disturbances:
        say("No load, governor, quota or battery was found that would disturb a measurement.")

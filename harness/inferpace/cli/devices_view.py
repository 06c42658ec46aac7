"""The table of `inferpace devices`."""

from inferpace.cli.terminal import console, say, table
from inferpace.workflows.devices import Survey


def show(survey: Survey) -> None:
    machine = survey.machine
    say(f"{machine['machine']}: {machine.get('cpu')}, {survey.usable_cores} usable cores\n")
    grid = table(["backend", "version", "device", ""])
    for offer in survey.backends:
        for device, description in offer.devices.items() or [("none", offer.reason or "")]:
            grid.add_row(offer.backend, offer.version, device, description)
    console().print(grid)
    print()
    for disturbance in survey.disturbances:
        say(f"May disturb a measurement: {disturbance}.", "yellow")
    if not survey.disturbances:
        say("No load, governor, quota or battery was found that would disturb a measurement.")

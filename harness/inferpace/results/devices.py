"""The result of `devices`: what can run here, what the rest needs, and what was checked."""

from dataclasses import dataclass, field

from inferpace.errors import ExitCode
from inferpace.results.base import CommandResult


@dataclass(frozen=True)
class BackendDevices:
    """The devices on which one backend can run here."""

    backend: str
    version: str | None = None
    devices: dict[str, str] = field(default_factory=dict)
    """Named as `-d` takes them, once for each native precision, each with a description."""
    reason: str | None = None
    """Why the backend cannot run at all."""
    software: list[str] = field(default_factory=list)
    """Those of the devices that are drivers which compute on the CPU."""
    missing: dict[str, str] = field(default_factory=dict)
    """For each kind of device that cannot run here, what it needs."""


@dataclass(frozen=True)
class UnusedCard:
    """An NVIDIA card that ONNX Runtime cannot use yet."""

    name: str
    commands: dict[str, str]
    """For each device that it could be, the command that installs all it needs and checks it."""
    obstacle: str | None = None
    """If no package would help, what has to change."""


@dataclass(frozen=True)
class Check:
    """One question about a device, with what was seen."""

    name: str
    """`started`, `placed`, `right` or `cold`."""
    passed: bool | None
    """None: it could not be told."""
    detail: str


@dataclass(frozen=True)
class DeviceChecks:
    """The checks of one device. Those after a failure to run are left out."""

    backend: str
    device: str
    checks: list[Check]


@dataclass(frozen=True)
class DevicesResult(CommandResult):
    """The result of `devices`."""

    machine: dict[str, str]
    usable_cores: int
    backends: list[BackendDevices]
    cards: list[UnusedCard]
    disturbances: list[str]
    checked: list[DeviceChecks] | None = None
    """None without `--check`."""

    json_keys = ("machine", "usable_cores", "backends", "cards", "disturbances", "checked")

    @property
    def exit_code(self) -> ExitCode:
        if self.checked is None:
            return ExitCode.OK
        answers = [check.passed for one in self.checked for check in one.checks] or [None]
        return ExitCode.of(False in answers, [answer for answer in answers if answer is None])

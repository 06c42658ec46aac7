"""The name under which a machine's results are filed. One name is one kind of hardware."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from inferpace.errors import InputError
from inferpace.system import machine
from inferpace.system.files import write_text
from inferpace.system.hardware import Hardware
from inferpace.system.serialising import UNREADABLE, dumps, loads

NAME_VARIABLE = "INFERPACE_MACHINE"
RECORDS = "records"
_LONGEST_NAME = 200
_DESCRIBING_HARDWARE = ("cpu", "arch", "num_cpu")


@dataclass(frozen=True)
class _Claim:
    format: Literal[1]
    hardware: Hardware


@dataclass(frozen=True)
class Identity:
    """A machine as the results know it: its name, its description and its hardware."""

    described: dict[str, str]
    """As asv describes a machine, the name among it."""
    hardware: Hardware | None

    @classmethod
    def here(cls, results: Path, name: str | None = None) -> Self:
        """This machine, under the given name or else its usual one."""
        return cls(usual_description(name), Hardware.here()).within(results)

    @property
    def name(self) -> str:
        """The name under which its results are filed."""
        return self.described["machine"]

    def within(self, results: Path) -> Self:
        """The same machine, with a suffix if other hardware has its name in these results."""
        require_machine_name(self.name)
        if not self.hardware or self._may_use(results):
            return self
        name = f"{self.name}-{self.hardware.fingerprint}"
        return type(self)(self.described | {"machine": name}, self.hardware)

    def claim(self, results: Path) -> None:
        """Reserve its name for its hardware in these results, unless that has been done."""
        if self.hardware and not (path := self._claim_file(results)).exists():
            write_text(path, dumps(_Claim(1, self.hardware), indent=2))

    def _claim_file(self, results: Path) -> Path:
        # Not `.json`: asv takes every such file under its folder for a result.
        return results / RECORDS / "machines" / f"{self.name}.id"

    def _may_use(self, results: Path) -> bool:
        assert self.hardware
        path = self._claim_file(results)
        try:
            if path.exists():
                holder = loads(path.read_bytes(), _Claim).hardware
                return holder.fingerprint == self.hardware.fingerprint
            if (path := results / self.name / "machine.json").exists():
                filed = loads(path.read_bytes(), dict[str, object])
                return described_hardware(filed) == described_hardware(self.described)
        except UNREADABLE as error:
            raise InputError(
                f"{path} cannot be read: {error}. Restore it from git, or delete it."
            ) from None
        return True


def usual_description(name: str | None = None) -> dict[str, str]:
    """This machine as asv describes it, under the given name or else its usual one."""
    return machine.describe(name or os.environ.get(NAME_VARIABLE))


def described_hardware(described: Mapping[str, object]) -> tuple[str, ...]:
    """The part of asv's description of a machine that tells its hardware."""
    return tuple(str(described.get(key)) for key in _DESCRIBING_HARDWARE)


def require_machine_name(name: str) -> None:
    """Refuse a name of which asv could not make a folder."""
    plain = name.isprintable() and "/" not in name and len(name.encode()) <= _LONGEST_NAME
    if (
        not plain
        or not name.strip()
        or name.startswith(".")
        or name in (RECORDS, "benchmarks.json")
    ):
        raise InputError(
            f"{name!r} cannot name a machine. Choose a short name that has no slash, does not "
            f"start with a dot and is not '{RECORDS}'."
        )

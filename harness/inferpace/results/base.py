"""What the results of all commands have in common."""

import json
from abc import ABC, abstractmethod
from typing import Any, ClassVar

from inferpace.errors import ExitCode
from inferpace.system.serialising import FORMAT, dumps


class CommandResult(ABC):
    """What a command found."""

    json_keys: ClassVar[tuple[str, ...]] = ()
    """The attributes that `--json` writes."""

    @property
    @abstractmethod
    def exit_code(self) -> ExitCode:
        """The code with which the command line exits: 0 if all is well."""

    def to_json(self) -> dict[str, Any]:
        """What `--json` writes, as dictionaries and lists."""
        content = {"format": FORMAT} | {key: getattr(self, key) for key in self.json_keys}
        plain: dict[str, Any] = json.loads(dumps(content))
        return plain

"""How a workflow tells whoever started it what it is doing."""

from typing import Protocol


class Progress(Protocol):
    def announce(self, activity: str) -> None: ...

    def expect(self, steps: int) -> None: ...

    def advance(self) -> None: ...

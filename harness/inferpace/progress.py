"""How a command tells whoever started it what it is doing."""


class Progress:
    """Hears of a command's progress. This base class ignores it all."""

    def announce(self, activity: str) -> None:
        """A new activity has begun."""

    def detail(self, remark: str) -> None:
        """There is a passing remark on the current activity."""

    def expect(self, steps: int) -> None:
        """So many steps lie ahead, counted anew."""

    def advance(self, steps: float = 1) -> None:
        """So many more steps are done."""

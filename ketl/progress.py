"""How a run tells a display how far it is."""


class Progress:
    """Shows nothing. Its methods are called from several threads."""

    def expect(self, phase: str, files: int) -> None:
        """This many more files will pass through a phase: "fetch", "read" or "load"."""

    def advance(self, phase: str, files: int = 1) -> None:
        """This many more files have passed through it."""

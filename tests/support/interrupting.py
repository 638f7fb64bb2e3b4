"""Acting in the middle of a load, between two of the statements that it sends."""

import sys

import ketl


class AtStatement(ketl.Progress):
    """Calls `action` just before the load's nth statement, whichever driver sends it."""

    def __init__(self, number=None, action=None):
        self.number, self.action = number, action
        self.count = 0

    def expect(self, phase, files):
        if phase == "load":
            sys.setprofile(self._watch)

    def advance(self, phase, files=1):
        if phase == "load":
            sys.setprofile(None)

    def _watch(self, frame, event, argument):
        called = {"call": frame.f_code.co_name, "c_call": getattr(argument, "__name__", "")}
        if called.get(event) in ("execute", "executemany", "commit"):
            self.count += 1
            if self.count == self.number:
                self.action()

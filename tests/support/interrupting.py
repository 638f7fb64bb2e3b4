"""Acting in the middle of a load, between two of the statements that it sends."""

import sys

import ketl


class AtStatement(ketl.Progress):
    """Calls `action` just before the load's nth statement, whichever driver sends it."""

    def __init__(self, number=None, action=None, writes_only=False):
        self.number, self.action, self.writes_only = number, action, writes_only
        self.count = 0

    def expect(self, phase, files):
        if phase == "load":
            sys.setprofile(self._watch)

    def advance(self, phase, files=1):
        if phase == "load":
            sys.setprofile(None)

    def _watch(self, frame, event, argument):
        if event not in ("call", "c_call"):
            return
        called = frame.f_code.co_name if event == "call" else argument.__name__
        if called in ("execute", "executemany", "commit"):
            # Only a driver that is written in Python shows its statement.
            sql = frame.f_locals.get("query") if event == "call" else None
            if self.writes_only and str(sql).startswith(("SELECT", "SHOW", "SET")):
                return
            self.count += 1
            if self.count == self.number:
                self.action()

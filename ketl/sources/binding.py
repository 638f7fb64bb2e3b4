"""Letting a hook see the run that calls it, though its object may be in other runs too."""

from typing import Any, Self


class Bindable:
    __slots__ = ("_bound",)
    _bound: object

    def _within(self, context: object) -> Self:
        """A view that shares every attribute with this object, and alone knows the context."""
        view = object.__new__(type(self))
        object.__setattr__(view, "__dict__", self.__dict__)
        view._bound = context
        return view

    @property
    def _context(self) -> Any:
        return getattr(self, "_bound", None)

    def __getstate__(self) -> object:
        return self.__dict__

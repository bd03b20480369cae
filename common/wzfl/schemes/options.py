"""Checks of the options that several schemes share."""

from numbers import Real

from wzfl.errors import SettingsError, flag


def require_between(option: str, value: object, low: float, high: float) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) <= high:
        raise SettingsError(
            f"{option} cannot be {value!r}: set {flag(option)} to a number from {low:g} to {high:g}"
        )


def require_norm(option: str, value: object) -> None:
    """The range leaves float32 room for every scaling that a decoder applies."""
    require_between(option, value, 1e-20, 1e20)

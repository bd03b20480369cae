"""The default scheme. docs/auto.md explains it."""

from wzfl.schemes.auto.scheme import Auto

__all__ = ["Auto"]

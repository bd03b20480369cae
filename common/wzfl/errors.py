"""Errors whose message is written for the user: one line that names the cause and the fix."""


class WzflError(Exception):
    """Base of the errors that the command prints without a traceback."""


class SettingsError(WzflError, ValueError):
    """The run cannot work with these settings."""


class PayloadError(WzflError, ValueError):
    """An update, or bytes from a peer, cannot be used."""

"""The server's half of the Flower plug-in. It needs the extra `flower`."""

from wzfl_server.flower.strategy import WzFedAvg

__all__ = ["WzFedAvg"]

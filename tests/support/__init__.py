"""Helpers that start real servers and clients."""

"""Mutual TLS: making a federation's credentials, and checking each caller against them."""

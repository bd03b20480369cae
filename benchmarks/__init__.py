"""Measurements of wzfl and its peers. Run each as `python -m benchmarks.NAME`."""

"""The simulator, test problems, experiments and plots."""

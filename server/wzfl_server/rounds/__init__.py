"""The logic of a round, with no I/O. The service, the simulator and Flower all drive it."""

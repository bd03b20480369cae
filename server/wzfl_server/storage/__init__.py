"""What a run reads from and writes to the disk: the run folder, checkpoints and models."""

"""Time and memory, beside Flower and EDEN in the same run."""

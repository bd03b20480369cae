"""The coordinating side: round logic, optimizers, checkpoints and the gRPC service."""

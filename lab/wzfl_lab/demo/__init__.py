"""`wzfl demo`: softmax regression on handwritten digits, over real processes."""

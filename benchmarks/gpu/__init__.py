"""Races tfgraft on a GPU against XLA and PyTorch. It needs no TensorFlow; `./run bench-gpu` starts it."""

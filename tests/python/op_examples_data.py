"""Examples of the ops whose sizes are data, in the notation of op_examples.py."""

DATA = []

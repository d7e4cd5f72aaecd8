"""Examples of ops on the number types that have no planned step, in the notation of op_examples.py."""

NUMBERS = []

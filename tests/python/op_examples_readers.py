"""Examples of the ops that read text, records, images and sound, in the notation of op_examples.py."""

READERS = []

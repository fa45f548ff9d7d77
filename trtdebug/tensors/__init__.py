"""Reads and writes tensor files. Start at `read.read_tensors` and `write.write_dump`."""

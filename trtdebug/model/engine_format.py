"""How a TensorRT engine file is told from other files: its suffixes and its first four bytes."""

ENGINE_SUFFIXES = (".engine", ".plan", ".trt", ".rt")
ENGINE_MAGIC = {b"ptrt": "TensorRT", b"ftrt": "TensorRT", b"vtrt": "TensorRT-RTX"}

"""Loading and editing models. Every format is converted to ONNX as it is loaded."""

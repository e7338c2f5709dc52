"""All that touches torch or ONNX: tracing, recognition, checkpoints and the way back."""

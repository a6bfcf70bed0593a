"""Writing an executor as an ONNX file."""

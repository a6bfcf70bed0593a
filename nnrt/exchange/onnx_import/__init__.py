"""Reading ONNX files, as networks of nnabla's functions."""

"""NNB, the model file of nnabla-c-runtime."""

"""The cuda and cudnn contexts. CuPy is imported only when a device is opened."""

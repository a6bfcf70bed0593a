"""Between graphs of variables and the networks and parameters that files hold."""

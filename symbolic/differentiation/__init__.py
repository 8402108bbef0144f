"""From a forward Program to its jvp, its vjp and its check of the domain."""

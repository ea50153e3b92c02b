# The benchmark harness.

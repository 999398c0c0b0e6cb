"""The gate's interpreter: it runs the compiler's Triton IR with numpy, many programs at a time."""

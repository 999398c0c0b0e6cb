"""The `npu` target: the card, its software stack, its compiler and its profiler."""

"""The parts of the `npu` target: the software stack, the compiler, the profiler, and watching the card."""

"""The parts of the `cuda` target: reading compiled code, timing by graph replay, and watching the device."""

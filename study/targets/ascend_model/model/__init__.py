"""The timing model.

`ir` parses the compiler's final IR, `trace` runs it to get hardware events, and `launch_time` prices those.
UB is the unified buffer, a core's on-chip memory, and "gm" is global memory.
"""

"""The Ascend compilers: installing each in a private environment, and compiling with it."""

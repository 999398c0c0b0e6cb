"""Imports and calls a user's launcher, and records its Triton launches and torch operations.

A *launcher* makes tensors, and then either launches one kernel or returns the *operation*: a function to
time. The *stand-in* (`stand_in.py`) replaces Triton and torch_npu for an estimate. A *stub* (`stubs.py`)
replaces a package that the user's code imports and does not compute with.
"""

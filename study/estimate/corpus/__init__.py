"""The model beside published timings of Triton kernels on Ascend cards."""

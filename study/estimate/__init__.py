"""The code behind `ablate estimate`, and behind `ablate validate`, which tests the model."""

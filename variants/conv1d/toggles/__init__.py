"""The built-in toggles. Every file here is found by name and read like a user's `--toggle-file`."""

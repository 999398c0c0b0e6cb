"""What can be studied: one class for each kind, behind one protocol."""

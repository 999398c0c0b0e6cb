"""The places where a cell gets a time. Each is imported only when it is used."""

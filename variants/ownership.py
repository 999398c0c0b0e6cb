from variants.pieces import Layer, owner_of

__all__ = ["Layer", "owner_of"]

"""Errors that a user can act on. Each message names the cause and the fix."""


class AblationError(Exception):
    """Bad input or a missing requirement: shown without a traceback."""


class DefinitionError(AblationError):
    """A mistake in the user's code: a launcher, a toggle, a family or a template."""


class InputError(AblationError, ValueError):
    """An argument that is inconsistent or outside the operator's contract."""


class UnsupportedInput(InputError):
    """A valid input that one particular cell cannot serve."""


class MissingRequirement(AblationError):
    """Software or hardware that the request needs is absent or broken."""

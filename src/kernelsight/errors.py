"""Problems that the user can fix. Each message names the file, the cause and the fix."""


class InputError(ValueError):
    """The input cannot be used. The command line prints this without a traceback."""


class InputWarning(UserWarning):
    """A part of the input was left out, and the work went on with the rest."""

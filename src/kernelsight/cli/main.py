"""The entry point. It imports the commands itself, so that it also catches a Ctrl-C while they load."""

import gc
import sys
import warnings

from kernelsight.errors import InputError

INTERRUPTED = 130


def main(arguments: list[str] | None = None) -> None:
    # Full collections find nothing among the modules that load, and took a tenth of the start.
    gc.set_threshold(*gc.get_threshold()[:2], 100)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}", file=sys.stderr)
            from kernelsight.cli.app import app

            app(arguments, prog_name="kernelsight")
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)

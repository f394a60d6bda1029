"""The two entry points. Every failure leaves through here, as one line and an exit status."""

import os
import sys
from collections.abc import Sequence

from membench._base.errors import BadInput, Exit, Unavailable

try:  # most of the start-up time
    import click

    from membench import _core
    from membench._cli.bench import bench, sweep
    from membench._cli.check import check
    from membench._cli.diff import diff
    from membench._cli.explain import explain
    from membench._cli.info import info
    from membench._cli.model import model
    from membench._cli.options import Invocation
    from membench._cli.report import report
    from membench._cli.trace import trace
    from membench._show.terminal import Listener
except KeyboardInterrupt:
    print("membench: interrupted", file=sys.stderr)
    sys.exit(Exit.INTERRUPTED)

_SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 100}


@click.group()
@click.version_option(package_name="membench")
def root() -> None:
    """Find where a GPU's time goes, and judge whether a kernel is right and fast."""


for _command in (bench, check, sweep, diff, report, trace, explain, model, info):
    root.add_command(_command)


def _fail(program: str, message: str, status: Exit) -> int:
    shown = "".join(c if c.isprintable() else " " for c in " ".join(message.split()))
    print(f"{program}: error: {shown}", file=sys.stderr)
    return status


def run(
    command: click.Command,
    program: str,
    arguments: Sequence[str] | None,
    listener: Listener | None = None,
) -> int:
    """With a `listener`, it is a step of a longer run, to which a device's failure is a crash."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    invocation = Invocation([program, *words], listener)
    try:
        # Not command.main(), which turns a closed pipe into status 1: our "wrong result".
        with command.make_context(program, words, obj=invocation, **_SETTINGS) as context:  # type: ignore[arg-type]
            outcome = command.invoke(context)
        sys.stdout.flush()
        return int(outcome or Exit.FINE)
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return Exit.BAD_INPUT
    except click.ClickException as error:
        return _fail(program, error.format_message(), Exit.BAD_INPUT)
    except BadInput as error:
        return _fail(program, str(error), Exit.BAD_INPUT)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Exit.PIPE_CLOSED
    except (Unavailable, _core.DeviceError, MemoryError, OSError) as error:
        status = _fail(program, str(error) or "out of memory", Exit.CANNOT)
        if listener and not isinstance(error, Unavailable | MemoryError):
            sys.exit(status)
        return status
    except KeyboardInterrupt:
        print(f"{program}: interrupted", file=sys.stderr)
        return Exit.INTERRUPTED


def membench(arguments: Sequence[str] | None = None) -> int:
    return run(root, "membench", arguments)


def benchmark_memory(arguments: Sequence[str] | None = None) -> int:
    return run(bench.commands["primitives"], "benchmark-memory", arguments)

"""Lets a process end the children that a signal to it does not reach."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

STOP_SIGNALS = signal.SIGTERM, signal.SIGHUP


@contextmanager
def interrupted_by_stop_signals() -> Iterator[None]:
    """They raise KeyboardInterrupt, so that `finally` runs. One that nohup ignores stays so."""
    with ExitStack() as stack:
        with suppress(ValueError):  # only the main thread has handlers
            for number in STOP_SIGNALS:
                if signal.getsignal(number) == signal.SIG_DFL:
                    signal.signal(number, signal.default_int_handler)
                    stack.callback(signal.signal, number, signal.SIG_DFL)
        yield

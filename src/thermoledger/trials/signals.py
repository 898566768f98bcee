"""Makes every signal that can be caught end a run the way Ctrl-C does, with its cleaning up."""

import contextlib
import signal
from collections.abc import Iterator


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    handlers = {
        signal.SIGTERM: signal.default_int_handler,
        signal.SIGHUP: signal.default_int_handler,
        # Ctrl-Z would leave the load running with nothing watching its heat.
        signal.SIGTSTP: signal.SIG_IGN,
    }
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:  # as by nohup
        del handlers[signal.SIGHUP]
    before = {number: signal.signal(number, handler) for number, handler in handlers.items()}  # type: ignore[arg-type]
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)

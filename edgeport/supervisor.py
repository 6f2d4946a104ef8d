"""Run the command line in a child process, so that its death can be reported.

An abort in native code, or the system's out-of-memory killer, ends a process before Python can say anything. The fork
comes before any heavy import, and so costs about a millisecond.
"""

import faulthandler
import os
import signal
import sys
import threading
from contextlib import suppress

INTERRUPTED = 130


def run_supervised() -> None:
    """Ends the process with the command's exit status. Windows has no fork, and runs the command in this process."""
    if sys.platform == "win32":
        from edgeport.cli import main

        main()
        return
    stops = {signal.SIGINT, signal.SIGTERM}
    signal.pthread_sigmask(signal.SIG_BLOCK, stops)
    # A caller that ignores SIGCHLD would pass that on, and the child's status would be lost.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    (stack_in, stack_out), (lifeline_in, lifeline_out) = os.pipe(), os.pipe()
    if child := os.fork():
        os.close(stack_out)
        sys.exit(_supervise(child, stack_in, stops))
    os.close(lifeline_out)
    faulthandler.enable(stack_out, all_threads=False)
    threading.Thread(target=_stop_when_orphaned, args=(lifeline_in,), daemon=True).start()
    _work(stops)


def _supervise(child: int, stack: int, stops: set[signal.Signals]) -> int:
    interrupted = False

    def forward(*_: object) -> None:
        nonlocal interrupted
        interrupted = True
        with suppress(ProcessLookupError):
            os.kill(child, signal.SIGTERM)

    for number in stops:
        # A shell starts background jobs with Ctrl-C ignored.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, forward)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, stops)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    signal.pthread_sigmask(signal.SIG_BLOCK, stops)
    if status and interrupted:
        return INTERRUPTED
    if status >= 0:
        return status
    from edgeport.cli.failures import report_crash

    with os.fdopen(stack, errors="replace") as text:
        return report_crash(signal.Signals(-status), text.read(), sys.argv[1:])


def _work(stops: set[signal.Signals]) -> None:
    """The terminal sends Ctrl-C to both processes, so this one heeds only the SIGTERM that the supervisor sends."""
    interrupted = False

    def interrupt(*_: object) -> None:
        nonlocal interrupted
        interrupted = True
        # A second Ctrl-C must not cut short the cleaning up after the first.
        if not isinstance(sys.exception(), KeyboardInterrupt):
            # Python swallows an exception in a destructor, so it is raised again until the command has ended.
            signal.alarm(1)
            raise KeyboardInterrupt

    sys.unraisablehook = lambda failure: None if interrupted else sys.__unraisablehook__(failure)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, interrupt)
    signal.signal(signal.SIGALRM, interrupt)
    try:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, stops)
        from edgeport.cli import main

        main(lambda: interrupted)
    except Exception:
        # Native modules turn an interrupt during their import into errors of their own.
        if interrupted:
            raise KeyboardInterrupt from None
        raise
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        signal.signal(signal.SIGALRM, signal.SIG_IGN)


def _stop_when_orphaned(lifeline: int) -> None:
    """The read returns only when the supervisor has gone, as after `kill -9`."""
    os.read(lifeline, 1)
    os.kill(os.getpid(), signal.SIGTERM)

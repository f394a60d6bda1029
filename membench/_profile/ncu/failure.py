"""Why a log of ncu's holds no launch."""

from collections import deque

from membench._profile.ncu.decoding import EXPECTED
from membench._profile.ncu.names import DURATION

_ERROR = "==ERROR=="
_DENIED = "ERR_NVGPUCTRPERM "
_NO_KERNELS = "No kernels were profiled"
_UNNAMED = 'no launches found: it names metrics, but a table needs a "Kernel Name" column too'
_CLUES = {  # the first that a log holds is its most likely cause
    _DENIED: "ncu had no permission to read the counters (ERR_NVGPUCTRPERM): run it as root, or "
    "load the driver with NVreg_RestrictProfilingToAdminUsers=0; a container needs SYS_ADMIN",
    _NO_KERNELS: "ncu says that no kernels were profiled: check its --kernel-name "
    "filter, and add --target-processes all if a child process launches them",
    "==PROF== Report:": "this is ncu's log: the launches are in the .ncu-rep file that it names",
    **dict.fromkeys("\0\1", f"no launches found: the file is binary; {EXPECTED}"),
    **dict.fromkeys(("Metric Value", DURATION), _UNNAMED),
}
_MAX_LINES = 8
_MAX_CHARACTERS = 400


class Failure:
    """ncu's first error is seldom the cause. That follows it, or is the program's last words."""

    def __init__(self) -> None:
        self.clues: set[str] = set()
        self.before: deque[str] = deque(maxlen=1)
        self.errors: dict[str, None] = {}

    def take(self, line: str) -> None:
        self.clues.update(clue for clue in _CLUES if clue in line)
        _, is_error, message = line.rpartition(_ERROR)
        words = message.strip()[:_MAX_CHARACTERS]
        if not words or words.startswith("=="):
            return
        if not is_error and not self.errors:
            self.before.append(f"Before that, the program said: {words}")
        elif len(self.errors) < _MAX_LINES:
            self.errors[words] = None

    @property
    def saw_no_kernel(self) -> bool:
        return _NO_KERNELS in self.clues

    def cause(self, ending: str = "") -> str:
        """`ending` says how ncu failed, where that is known."""
        if (self.errors or ending) and _DENIED not in self.clues:
            said = " | ".join([*self.errors, *self.before]) or "no message"
            return f"{ending or 'ncu failed before it measured a launch'}: {said}"
        causes = (cause for clue, cause in _CLUES.items() if clue in self.clues)
        return next(causes, f"no launches found; {EXPECTED}")

"""Notes each command that a Python tool starts and that fails, even if the tool says nothing."""

import os
import subprocess
from typing import Any

# For these, status 1 is an answer.
ANSWERING = {"cmp", "diff", "grep", "pgrep", "rg", "test"}


def note(command: Any, outcome: object) -> None:
    words = command if isinstance(command, (list, tuple)) else [command]
    line = " ".join(" ".join(map(os.fsdecode, words)).split())
    if not outcome or (
        outcome == 1 and os.path.basename(line.split(" ")[0]) in ANSWERING
    ):
        return
    how = f"exit status {outcome}" if isinstance(outcome, int) else outcome
    try:
        with open(os.environ["SENTINEL_FAILED"], "a", errors="replace") as failed:
            failed.write(f"{line[:150]} ({how})\n")
    except (KeyError, OSError):
        pass


class Popen(subprocess.Popen):  # type: ignore[type-arg]
    def __init__(self, args: Any, *rest: Any, **named: Any) -> None:
        try:
            super().__init__(args, *rest, **named)
        except OSError as error:
            note(args, error)
            raise

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "returncode":
            note(getattr(self, "args", ""), value)
        super().__setattr__(name, value)


def system(command: Any, real: Any = os.system) -> Any:
    status = real(command)
    note(command, status >> 8 or status)
    return status


setattr(subprocess, "Popen", Popen)
setattr(os, "system", system)

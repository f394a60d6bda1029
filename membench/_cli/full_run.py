"""`scripts/benchmark`."""

import sys
from collections.abc import Mapping
from typing import Any

import click

from membench._base.errors import Exit
from membench._bench.full_run import run_everything
from membench._cli import main, options
from membench._cli.bench import bench, sweep
from membench._show.terminal import Listener

_FULL = {"--timer": "steady,cold"}  # a lead that only back-to-back launches show should be seen so
_QUICK = {
    "--iterations": "5",
    "--numel": "1M",
    "--max-bytes": "4MiB",
    "--rows": "1024",
    "--model": "gpt2-small",
    "--shape": "1024",
    "--seq": "512",
    "--keys": "1024",
}
_OWN_SIZES = {"decode": {"--model": "llama-1b"}}
_LEFT_OUT = ("training", "models")  # compiling their rivals would take longer than all the rest


def _steps(
    device: str, with_profiling: bool, profile_all: bool, quick: bool
) -> dict[str, list[str]]:
    def flags(command: click.Command, wanted: Mapping[str, str]) -> list[str]:
        known = {flag for option in command.params for flag in option.opts}
        return [
            *(word for pair in wanted.items() if pair[0] in known for word in pair),
            "--device",
            device,
        ]

    def sizes(name: str) -> Mapping[str, str]:
        return (_QUICK if quick else _FULL) | _OWN_SIZES.get(name, {})

    profiling = ["--with-profiling" if profile_all else "--with-brief-profiling"] * with_profiling
    steps = {
        name: ["bench", name, *flags(command, sizes(name)), *profiling]
        for name, command in bench.commands.items()
        if name not in _LEFT_OUT
    }
    return steps | {"sweep": ["sweep", *flags(sweep, _QUICK if quick else {})]}


def _execute(words: list[str], listener: Listener) -> int:
    return main.run(main.root, "membench", words, listener)


@click.command()
@click.option("--run-id", metavar="ID", help="The folder in runs/. By default, the time in UTC.")
@options.switch("--with-profiling", "Also profile ours and its baseline, at one size of each op.")
@options.switch("--profile-all", "Profile every candidate, with every counter. It is far slower.")
@options.devices_option
@options.switch("--quick", "Small sizes and few samples, to try things out.")
def full_run(run_id: str | None, **settings: Any) -> Exit:
    """Run the suites that this machine can, and leave rows, profiles and report.html in runs/ID/.

    `membench bench training` and `models` are not among them. After an interruption, the same
    command finishes what is missing.
    """
    settings["with_profiling"] |= settings["profile_all"]
    return run_everything(run_id, settings, _steps(**settings), _execute)


if __name__ == "__main__":
    sys.exit(main.run(full_run, "scripts/benchmark", None))

"""What the benchmark commands do alike: choose devices and back ends, and hand out rows."""

import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, replace
from typing import Any, TypeVar

from membench import _core
from membench._base.errors import Exit, Unavailable, first_line, gravest
from membench._machine.devices import Device, choose_devices
from membench._machine.job import Rank, current_rank, own_file
from membench._machine.provenance import describe_run
from membench._record.lines import format_row
from membench._record.row import Row
from membench._record.writer import RunWriter
from membench._show.suite import show_device
from membench._show.terminal import Terminal
from membench._workloads.backends import open_backends
from membench._workloads.suites import Suite, expand

P = TypeVar("P")


@dataclass(frozen=True)
class Command:
    name: str
    typed: Sequence[str]
    flags: Mapping[str, Any]
    as_json: bool
    terminal: Terminal

    @property
    def timers(self) -> tuple[str, ...]:
        return expand(self.flags["timer"], _core.TIMERS)


@dataclass
class Session:
    """A command's work on one device."""

    command: Command
    device: Device
    run: dict[str, Any]
    writer: RunWriter | None
    output: str | None  # this rank's file
    wrong: bool = False
    unmet: bool = False  # something that was asked for by name could not run

    def start(self, suite: Suite) -> list[str]:
        """The back ends that can run. One that was named must; under `all`, it is only listed."""
        device, terminal, words = self.device, self.command.terminal, self.command.flags["backend"]
        everyone = [name for name in suite.backends if name != "numpy" or not device.is_gpu]
        names = expand(words, everyone)
        with terminal.progress("loading the back ends", 0, 1):
            for reason in open_backends(["torch"] * suite.needs_torch, device).values():
                raise Unavailable(
                    f"the {self.command.name} suite takes its operands and reference from torch: "
                    f"{reason}"
                )
            missing = open_backends(names, device)
        for name, reason in missing.items():
            if name in words:
                raise Unavailable(f"back end {name} cannot run on {device.label}: {reason}")
        self.run["skipped_backends"] = missing
        show_device(terminal, device, self.command.flags["device"])
        self.note_left_out(missing)
        return [name for name in names if name not in missing]

    def deliver(self, rows: Sequence[Row], show: Callable[[], None]) -> None:
        """The run file and the screen each get the rows, even if the other fails."""
        lines = [format_row(replace(row, run=self.run)) for row in rows]
        self.wrong |= any(row.is_wrong for row in rows)
        try:
            if self.writer:
                self.writer.append(lines)
        finally:
            if self.command.as_json:
                print("".join(f"{line}\n" for line in lines), end="", flush=True)
            else:
                show()

    def note_left_out(self, reasons: Mapping[str, str], case: object = "") -> None:
        named = [*self.command.flags["backend"], *self.command.flags.get("variant", ())]
        for who, reason in reasons.items():
            self.command.terminal.show(f"skipped {who}{case and f' on {case}'}: {reason}", "yellow")
            self.unmet |= any(word in named for word in who.split())

    @property
    def status(self) -> Exit:
        return Exit.WRONG if self.wrong else Exit.CANNOT if self.unmet else Exit.FINE


def run_of(command: Command, device: Device, rank: Rank | None) -> dict[str, Any]:
    run = describe_run(shlex.join(command.typed), command.flags, device)
    return run | {"suite": command.name} | ({"rank": asdict(rank)} if rank else {})


def on_each_device(
    command: Command, plan: Callable[[Device], P], work: Callable[[Session, P], None]
) -> Exit:
    """One after another, each as a run of its own.

    Every plan is made before the output is opened. One GPU's failure does not stop the others.
    """
    rank = current_rank()
    devices = choose_devices(command.flags["device"], rank)
    statuses = set()

    @contextmanager
    def going_on_without(device: Device) -> Iterator[None]:
        try:
            yield
        except (Unavailable, _core.DeviceError, MemoryError) as error:
            if len(devices) == 1:
                raise
            Terminal(on_stderr=True).show(f"gave up on {device.label}: {first_line(error)}", "red")
            statuses.add(Exit.CANNOT)

    plans = {}
    for device in devices:
        with going_on_without(device):
            plans[device] = plan(device)
    output = command.flags["output"] and own_file(command.flags["output"], rank)
    with nullcontext() if output is None else RunWriter(output) as writer:
        for device, planned in plans.items():
            session = Session(command, device, run_of(command, device, rank), writer, output)
            with going_on_without(device):
                work(session, planned)
            statuses.add(session.status)
    return gravest(statuses)

"""Shows training on standard error: a live bar on a terminal, and plain lines elsewhere."""

from datetime import timedelta

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from plait.interfaces import Event
from plait.terminal import console

SECONDS_BETWEEN_LINES = 15


class Display:
    def __init__(self) -> None:
        self.console = console()
        self.bar = Progress(
            BarColumn(bar_width=20),
            TaskProgressColumn(),
            TextColumn("{task.description}", markup=False),
            console=self.console,
            transient=True,
            refresh_per_second=2,
            disable=not self.console.is_terminal,
        )
        self.task = self.bar.add_task("starting", total=1)
        self.last_line = -float("inf")

    def show(self, event: Event) -> None:
        if event.name == "start" and self.console.is_terminal:
            self.bar.start()
        elif event.name == "stop" and self.console.is_terminal:
            self.bar.stop()
        elif event.name == "valid":
            self.console.print(describe(event))
        elif event.name == "train":
            line = describe(event)
            self.bar.update(self.task, completed=event.progress, description=line)
            if self.bar.disable and event.seconds - self.last_line >= SECONDS_BETWEEN_LINES:
                self.console.print(line)
                self.last_line = event.seconds


def describe(event: Event) -> str:
    """A `train` or a `valid` event, on one line."""
    place = f"epoch {event.epoch:.2f}  step {event.step}"
    if event.name == "valid":
        figures = "  ".join(f"{name} {value:.2f}" for name, value in event.values.items())
        return f"{place}  validation: {figures}"
    left = timedelta(seconds=round(event.seconds * (1 / event.progress - 1)))
    speed = event.values["tokens_per_second"]
    return f"{place}  loss {event.values['loss']:.3f}  {speed:,.0f} tokens/s  {left} left"

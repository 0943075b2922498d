"""Logging to TensorBoard."""

import importlib.util
from pathlib import Path

from plait.interfaces import Event, Listener


class TensorBoard(Listener, name="tensorboard"):
    """Writes every metric to the run's `tensorboard` folder, as `train/NAME` or `valid/NAME`."""

    def __init__(self, options: "TensorBoard.Options") -> None:
        super().__init__(options)
        if importlib.util.find_spec("tensorboard") is None:
            raise options.refuse(
                None, "TensorBoard is not installed. Run `pip install tensorboard`."
            )

    def on_event(self, event: Event, folder: Path) -> None:
        if event.name == "start":
            from torch.utils.tensorboard.writer import SummaryWriter

            # On resuming, whatever was logged after the checkpoint is hidden.
            self.writer = SummaryWriter(str(folder / "tensorboard"), purge_step=event.step + 1)
        for name, value in event.values.items():
            self.writer.add_scalar(f"{event.name}/{name}", value, event.step)
        if event.name == "stop":
            self.writer.close()

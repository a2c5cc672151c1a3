"""Progress bars on a terminal, with the rate and the time left."""

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    ProgressColumn,
    Task,
    TextColumn,
    TimeElapsedColumn,
)
from rich.text import Text

from ndcmh.core.progress import Advance


class _RateColumn(ProgressColumn):
    """The steps a second, and while the stage runs the time that is left."""

    def render(self, task: Task) -> Text:
        rate = task.finished_speed or task.speed
        if not rate:
            return Text()
        words = f"{rate:,.0f}/s" if rate >= 10 else f"{rate:.2g}/s"
        if task.time_remaining:
            minutes, seconds = divmod(int(task.time_remaining), 60)
            words += f", {minutes // 60}:{minutes % 60:02}:{seconds:02} left"
        return Text(words, style="progress.remaining")


class StageBars(Progress):
    """A bar for each stage, on standard error."""

    def __init__(self) -> None:
        super().__init__(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            _RateColumn(),
            console=Console(stderr=True),
            redirect_stdout=False,
        )

    def begin(self, name: str, total: int) -> Advance:
        """Add a bar. One whose total is 0, for unknown, ends when the next begins."""
        self._end_open_stages()
        for earlier in self.tasks:
            if earlier.finished and earlier.description == name:
                self.remove_task(earlier.id)
        task = self.add_task(name, total=total or None)
        return lambda steps: self.advance(task, steps)

    def stop(self) -> None:
        self._end_open_stages()
        super().stop()

    def _end_open_stages(self) -> None:
        for task in self.tasks:
            if task.total is None:
                self.update(task.id, total=task.completed)

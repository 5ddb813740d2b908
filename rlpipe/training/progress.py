"""Progress in the terminal: a bar, or plain lines where there is no terminal."""

import sys
import time

from tqdm import tqdm

from rlpipe.runs.folder import RunFolder
from rlpipe.runs.metrics import Row

LINE_EVERY_S = 15


class Progress:
    def __init__(self, folder: RunFolder, step: int, total: int, bar: bool) -> None:
        self.folder, self.total, self.latest_return, self.last_line = folder, total, "-", -1e9
        self.bar = None
        if bar and sys.stderr.isatty():
            layout = "{percentage:3.0f}%|{bar}| {desc}"
            self.bar = tqdm(initial=step, total=total, bar_format=layout, dynamic_ncols=True)
        self.speed = 0.0

    def show(self, row: Row) -> None:
        step, speed = int(row["step"]), row["perf/steps_per_s"]
        self.speed = 0.9 * self.speed + 0.1 * speed if self.speed else speed
        if row["episode/count"]:
            self.latest_return = f"{row['episode/return']:.4g}"
        left = tqdm.format_interval(max(0, self.total - step) / self.speed)
        text = f"step {step:,}  return {self.latest_return}  {self.speed:,.0f} steps/s  {left} left"
        if self.bar is not None:
            self.bar.set_description_str(text, refresh=False)
            self.bar.update(min(step, self.total) - self.bar.n)
        elif time.monotonic() - self.last_line > LINE_EVERY_S or step >= self.total:
            self.last_line = time.monotonic()
            self.folder.say(f"{min(1, step / self.total):4.0%}  {text}")

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()

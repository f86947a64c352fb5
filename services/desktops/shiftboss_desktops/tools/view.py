"""The screen at the size at which an agent sees it."""

from dataclasses import dataclass

from shiftboss_common.errors import InvalidArgument

# A model's API silently shrinks a larger picture, and the model's clicks then miss their targets.
_MAX_SIDE = 1568
_MAX_PIXELS = 1_150_000


@dataclass(frozen=True)
class View:
    screen_width: int
    screen_height: int

    @property
    def size(self) -> tuple[int, int]:
        width, height = self.screen_width, self.screen_height
        scale = min(1, _MAX_SIDE / max(width, height), (_MAX_PIXELS / (width * height)) ** 0.5)
        return max(1, int(width * scale)), max(1, int(height * scale))

    def on_screen(self, x: int, y: int) -> tuple[int, int]:
        """Convert a position in the screenshot to the screen's pixel at its centre."""
        width, height = self.size
        if not (0 <= x < width and 0 <= y < height):
            raise InvalidArgument(
                f"({x}, {y}) is off the screen; x goes from 0 to {width - 1}, and y from 0 to"
                f" {height - 1}."
            )
        across, down = self.screen_width / width, self.screen_height / height
        return int((x + 0.5) * across), int((y + 0.5) * down)

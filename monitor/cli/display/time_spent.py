"""Where the time went, as bars."""

from collections.abc import Mapping

from monitor.cli.display import words
from monitor.cli.display.page import Page
from monitor.model.timeline import PARTS

_BAR_WIDTH = 24
_STYLES = {"steps": "green", "stalls": "red", "lost": "red", "waiting": "red"}


def add_time(page: Page, spent: Mapping[str, float], gpu_hours_lost: float | None) -> None:
    if not (total := sum(spent.values())):
        return
    lost = f"{gpu_hours_lost:,.1f} GPU-hours lost" if round(gpu_hours_lost or 0, 1) else ""
    figures = words.listed([f"goodput {spent['steps'] / total:.0%}", lost])
    page.heading(f"Where {words.duration(total)} went: {figures}")
    shown = {part: title for part, title in PARTS.items() if spent[part] >= min(0.5, total / 200)}
    width = max(map(len, shown.values()))
    for part, title in shown.items():
        share = spent[part] / total
        row = f"  {title:<{width}}{words.duration(spent[part]):>13}{share:>6.0%}"
        room = min(_BAR_WIDTH, page.width - len(row) - 2)
        page.say(row, "  ", ("▄" * round(share * room), _STYLES.get(part, "blue")))

"""Output that spans several lines, so that no one template can describe it."""

from msgspec import Struct, field

from monitor.formats.text.blocks.block import Block
from monitor.formats.text.blocks.folded import FoldedDict, IndentedMetrics, WrappedMessage
from monitor.formats.text.blocks.samples import Samples
from monitor.formats.text.blocks.settings import Arguments, Outline
from monitor.formats.text.blocks.tables import Tables
from monitor.formats.text.blocks.tracebacks import Tracebacks
from monitor.formats.text.line import Line
from monitor.formats.text.log import Log

CUES = (
    *("inputs:", "labels:", "<|im_start|>", "import ", " info     ", "{", "[token=", "[sample="),
    *("config", "params:", "parameters", "arguments", "args", "settings", "namespace("),
    *("traceback (most", "exception", "logging error", "error in ", "process-", "poolworker-"),
    *("killing sub", "app]", "gpu_mem", ".yaml:", ".yml:"),
)
"""One of these is in every line that opens a block, unless that line holds a reading's cue."""


class Blocks(Struct, omit_defaults=True):
    samples: Samples = field(default_factory=Samples)
    outline: Outline = field(default_factory=Outline)
    wrapped: WrappedMessage = field(default_factory=WrappedMessage)
    tracebacks: Tracebacks = field(default_factory=Tracebacks)
    folded: FoldedDict = field(default_factory=FoldedDict)
    arguments: Arguments = field(default_factory=Arguments)
    indented: IndentedMetrics = field(default_factory=IndentedMetrics)
    tables: Tables = field(default_factory=Tables)
    is_open: bool = False
    """Some block is, so it has to be shown every line."""

    def _all(self) -> tuple[Block, ...]:
        others = (self.tracebacks, self.folded, self.arguments, self.indented, self.tables)
        return self._those_that_read_bars() + others

    def _those_that_read_bars(self) -> tuple[Block, ...]:
        """The drawing of a bar passes the other blocks by."""
        return self.samples, self.outline, self.wrapped

    def read(self, line: Line, log: Log) -> tuple[bool, bool]:
        """Whether a block took the line, and whether any was interested in it."""
        is_taken = is_of_interest = False
        for block in self._those_that_read_bars() if "%|" in line.body else self._all():
            if block.is_open or block.opens(line):
                is_of_interest = True
                if is_taken := block.read(line, log):
                    break
        if is_of_interest or self.is_open:
            self.is_open = any(block.is_open for block in self._all())
        return is_taken, is_of_interest

    def close(self, log: Log) -> None:
        for block in self._all():
            block.close(log)
        self.is_open = any(block.is_open for block in self._all())

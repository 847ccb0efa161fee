"""Says what was made of a file's lines, and what the file cannot show."""

from collections.abc import Iterator
from functools import partial
from typing import Literal

from monitor.formats.names import Sureness
from monitor.formats.parser import ParseReport, SlotReport, TemplateReport
from monitor.formats.text.learning.series import Series, row_from_text
from monitor.formats.text.line import split_line
from monitor.formats.text.masking import SLOT
from monitor.formats.text.reader import Reader
from monitor.formats.text.roles import Roles, roles_of
from monitor.formats.text.slots import Role
from monitor.formats.text.template import Template
from monitor.model.files import Note
from monitor.model.values import EVAL_LOSS, LOSS

_TIMES = (Role.TIMESTAMP, Role.ELAPSED, Role.STEP_SECONDS)


def report_on(reader: Reader, skipped: dict[str, int]) -> ParseReport:
    log, learner = reader.log, reader.learner
    report = ParseReport(list(log.formats), skipped, list(_notes(reader)), "missing")
    report.templates = partial(_templates, reader)
    series = learner.series.get(learner.loss_series)
    if log.trainer or log.has_users_loss:
        report.loss, report.loss_name = "named", LOSS
    elif reader.bars.has_loss and (row := row_from_text(reader.bars.postfix.sample, log.header)):
        report.loss, report.loss_name = _how_found(row.template.sureness), row.template.loss or ""
    elif series is not None:
        report.loss, report.loss_name = _how_found(series.sureness), series.choice.loss or ""
    if report.loss != "named":
        ranked = sorted(learner.series.values(), key=lambda each: (each is not series, -each.rows))
        names = (name for each in ranked for name in each.candidates if name != report.loss_name)
        report.candidates = list(dict.fromkeys(names)) or _other_numbers(ranked, report.loss_name)
    return report


def _how_found(sureness: Sureness | None) -> Literal["guessed", "named"]:
    return "guessed" if sureness is not None and sureness > Sureness.FORMULA else "named"


def _other_numbers(ranked: list[Series], loss_name: str) -> list[str]:
    """Where no number behaves like a loss, any in the commonest line may still be one."""
    rows = (series.sample_row for series in ranked if series.sent)
    slots = next((row.template.slots for row in rows if row), ())
    return [slot.name for slot in slots if slot.role is Role.METRIC and slot.name != loss_name]


def _templates(reader: Reader) -> list[TemplateReport]:
    learner, reports = reader.learner, []
    samples = (reader.dicts.sample, reader.bars.postfix.sample)
    others = [Series(0, sample, reader.log.header) for sample in samples]
    for series in (*others, *learner.series.values()):
        row = series.sample_row
        if row is None or not (series.sent or series.rows != 1):
            continue
        template = row.template
        roles = roles_of(template, series.choice, reader.log.loss_subject)
        is_training = template.key == learner.loss_series or not series.number
        if not is_training:
            sent = roles.metrics if series.sent else {}
            metrics = {name: slot for name, slot in sent.items() if name != LOSS}
            roles = Roles(metrics, roles.counter, roles.size, roles.epoch, roles.epochs)
        reports.append(
            TemplateReport(
                SLOT.split(template.mask),
                [_slot(template, roles, index) for index in range(len(template.slots))],
                split_line(series.sample).body,
                series.rows or reader.log.losses,
                "training" if is_training
                else "evaluation" if EVAL_LOSS in roles.metrics
                else "progress" if template.key == learner.side.counting_series
                else "other",
                template.declared.format if template.declared else "",
            )
        )  # fmt: skip
    return sorted(reports, key=lambda report: (report.kind == "other", -report.rows))


def _slot(template: Template, roles: Roles, index: int) -> SlotReport:
    slot, bar = template.slots[index], template.bar
    if index == (bar.count if bar else roles.counter):
        return SlotReport(slot.name, "step")
    if index == roles.epoch:
        return SlotReport(slot.name, "epoch")
    if index in (bar.total if bar else roles.size, roles.epochs):
        return SlotReport(slot.name, "total")
    if names := [name for name, each in roles.metrics.items() if each == index]:
        return SlotReport(slot.name, "metric", names[-1])
    return SlotReport(slot.name, "time" if slot.role in _TIMES else "ignored")


def _notes(reader: Reader) -> Iterator[Note]:
    log, overflows = reader.log, reader.overflows
    formats, precision = log.formats, log.config.precision
    if log.trainer and precision == "fp16" and not overflows.seen and "DeepSpeed" not in formats:
        text = "The Trainer never prints its fp16 loss scale, so a collapse shows late."
        yield Note("loss_scale_unlogged", text, "Log `accelerator.scaler.get_scale()`.")
    is_hidden = "DeepSpeed" in formats and not (overflows.visible or overflows.seen)
    if is_hidden and log.moves and precision not in ("bf16", "fp32"):
        yield Note(
            "overflows_hidden",
            "DeepSpeed's INFO lines are missing, so fp16 overflows cannot be seen.",
            'Set "log_level": "info" in the DeepSpeed config; before 0.17.6, --log_level info.',
        )
    if "Lightning" in formats and not log.moves:
        yield Note(
            "bar_not_written",
            "Lightning has drawn no bar here. Its Rich bar writes nothing to a file.",
            "Pass callbacks=[TQDMProgressBar()] or logger=CSVLogger(…) to the Trainer.",
        )

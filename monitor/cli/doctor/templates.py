"""A file's line templates in words, and the `[[pattern]]` that would fix how one is read."""

import json
import re
from typing import TypedDict

from monitor.formats.parser import ParseReport, SlotReport, TemplateReport
from monitor.model.secrets import mask
from monitor.model.values import LOSS

_COUNT = r"[\d,.]+"
_VALUE = r"[\w.+-]+"
_SPECIAL = re.compile(r"[\\.^$*+?()\[\]{}|]")
_DRAWING = r"%\s*\S+\s*(?P<step>"
_KINDS_IN_ORDER = ("training", "evaluation", "progress", "other")


class SlotFinding(TypedDict):
    name: str
    role: str
    stored_as: str | None


class TemplateFinding(TypedDict):
    text: str
    """With what each number was taken for in its place, as in `iter {step}: cost {loss}`."""
    sample: str
    rows: int
    kind: str
    format: str | None
    """The declared format that it belongs to. None if its roles were learned from the file."""
    slots: list[SlotFinding]


def templates_in(report: ParseReport) -> tuple[list[TemplateFinding], str | None]:
    """The templates that matter most come first. Also a pattern, unless the loss is declared."""
    templates = [each for each in report.templates() if each.rows > 1 or each.kind != "other"]
    templates.sort(key=lambda each: (_KINDS_IN_ORDER.index(each.kind), -each.rows))
    return list(map(_finding, templates)), _pattern(templates, report.candidates)


def _finding(template: TemplateReport) -> TemplateFinding:
    labels = [f"{{{label or '_'}}}" for label in _labels(template.slots)]
    return TemplateFinding(
        text=mask(_joined(template.words, labels)).strip(),
        sample=mask(template.sample),
        rows=template.rows,
        kind=template.kind,
        format=template.format or None,
        slots=[
            SlotFinding(name=slot.name, role=slot.role, stored_as=slot.stored_as)
            for slot in template.slots
        ],
    )


def _labels(slots: list[SlotReport]) -> list[str]:
    """What a pattern's groups would call these numbers. One that is ignored has no label."""
    labels: list[str] = []
    for slot in slots:
        label = slot.stored_as or slot.name if slot.role == "metric" else slot.role
        if slot.role == "total":
            label = "total_epochs" if labels[-1:] == ["epoch"] else "total_steps"
        labels.append("" if slot.role in ("ignored", "time") or label in labels else label)
    return labels


def _pattern(templates: list[TemplateReport], candidates: list[str]) -> str | None:
    """It reads the loss where the file does now, or else takes the likeliest number for it."""
    slots = [(each, place, slot) for each in templates for place, slot in enumerate(each.slots)]
    places = [(each, place) for each, place, slot in slots if slot.stored_as == LOSS]
    places += [(each, at) for name in candidates for each, at, slot in slots if slot.name == name]
    places += [(each, at) for each, at, slot in slots if slot.role == "metric"]
    if not places or places[0][0].format:
        return None
    template, loss_place = places[0]
    names = ["_".join(re.findall(r"\w+", label, re.ASCII)) for label in _labels(template.slots)]
    names[loss_place] = LOSS
    groups = [
        _group(name if name.isidentifier() and names.index(name) == place else "", slot)
        for place, (name, slot) in enumerate(zip(names, template.slots, strict=True))
    ]
    # With no closing bracket, the pattern also fits a bar or a dict that gains a field later.
    words = [*template.words[:-1], template.words[-1].rstrip("]})")]
    literals = [_SPECIAL.sub(r"\\\g<0>", mask(word)) for word in words]
    if any(word.strip() for word in literals):
        # Any number may be padded, or follow a blank that the template's words leave out.
        regex = re.sub(r"\s+", r"\\s*", _joined(literals, [f" {each}" for each in groups]).strip())
        # A bar's drawing may hold blanks, and a slow bar turns its rate over.
        regex = regex.replace(_DRAWING, r"%.*?\s(?P<step>")
        regex = regex.replace(r"\S+it/s", r"\S+").replace(r"\S+s/it", r"\S+")
    else:
        regex = "^" + r"\s+".join(groups) + "$"  # A table's row has no words to be known by.
    quoted = json.dumps(regex, ensure_ascii=False) if "'" in regex else f"'{regex}'"
    return f"[[pattern]]\nregex = {quoted}"


def _group(name: str, slot: SlotReport) -> str:
    if not name:
        return r"\S+"
    return f"(?P<{name}>{_COUNT if slot.role in ('step', 'epoch', 'total') else _VALUE})"


def _joined(words: list[str], slots: list[str]) -> str:
    return "".join(word + slot for word, slot in zip(words, [*slots, ""], strict=True))

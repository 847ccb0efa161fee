"""Spells out the lines that leave their numbers unnamed, or name them in another language."""

import re

from monitor.formats.numbers import NUMBER

CUES = (
    *(" train ", " val ", " avg, ", "cost", "xent", "nll"),
    *("损失", "損失", "rdida", "perte", "verlust"),
)
"""What such a line may hold instead of `loss`, `step` or `epoch`."""

_SPLITS = r"(train[a-z]{0,3}) ?/ ?(val[a-z]{0,7}|test|dev)"
_OPENINGS = tuple(
    (re.compile(pattern), plainly)
    for pattern, plainly in (
        (r"\[ *+(\d{1,6}), *+(\d{1,12})\]", r"epoch \1 batch \2"),
        (r"\[ *+(\d{1,6}/ *+\d{1,6})(?:\] ?\[|,)(?= *+\d)", r"epoch \1 batch "),
        (r"[Ee]poch (\d{1,6})[:-](\d{1,12})(?=,? )", r"epoch \1 batch \2"),
        (r"After (\d{1,12}) (?:training )?(step|iteration|epoch)(?:s|\(s\))?", r"\2 \1"),
        (r"(Train|Validation) loss (\d{1,12}):? ++(?=-?\d++\.|nan)", r"step \2 \1 loss "),
        (r"E(\d{1,6})[ ,|]{1,3}S(\d{1,12})\b", r"epoch \1 step \2"),
        (r"(\d{1,6})epoch:train:\d{1,12}-(\d{1,12})batch:", r"epoch \1 batch \2"),  # ESPnet
        (r"Ep\. (\d{1,6}) : Up\. (\d{1,12}) : (Sen.{1,40}) Cost", r"epoch \1 update \2, \3 loss"),
        (r"\[(\d{1,9})\]\t(?=\S{1,40}(?:-|'s )\w{1,40}: ?\d)", r"iteration \1, "),  # boosted trees
        (r"(\d{1,6})epoch results:", r"epoch \1"),
        (rf"(\d{{1,12}}) (train|val) ({NUMBER})$", r"step \1 \2 loss \3"),  # build-nanogpt
        (rf"(?:(\d{{1,12}}): )?({NUMBER}), \S++ avg(?: loss)?,", r"\1 loss \2,"),  # darknet
    )
)
_ANY_OPENING = re.compile("|".join(pattern.pattern for pattern, _ in _OPENINGS))
_PAIR = re.compile(
    rf"(?i)(?:{_SPLITS}[ _]loss|loss \(?{_SPLITS}\)?)[ :=]{{1,3}}({NUMBER}) ?/ ?({NUMBER})"
)
_FOREIGN = (
    (re.compile(r"第 ?(\d{1,6}) ?(?:轮|个?(?i:epoch))"), r" epoch \1 "),
    (re.compile(r"(?i)\b(?:époque|época|эпоха)|轮次"), " epoch "),
    (re.compile(r"训练次数|迭代(?:次数)?|步数"), " step "),
    (re.compile(r"损失值?|損失|(?i:\bpérdida\b)"), " loss "),
    (re.compile(r"训练集?(?:上?的)?|訓練"), " train "),
    (re.compile(r"验证集?(?:上?的)?|検証"), " val "),
    (re.compile(r"(?:整体)?测试集?(?:上?的)?"), " test "),
    (re.compile(r"平均"), " mean "),
    (re.compile(r"(?<=[a-z]) {2,3}(?=[a-zL])"), " "),
)
# A cost is as often a time: `time cost: 3.1`, `cost: 3.1 s`.
_OTHER_WORD = re.compile(
    r"(?i)(?<![\w/])(?<!time )(?:cost|xent|nll|perte|verlust)"
    r"(?= after | ?[:=] {0,3}(?:nan|inf|-?\d++\.\d++(?! ?(?:s|secs?|seconds|ms|mins?|h)\b)))"
)


def spelt_out(body: str) -> str:
    if _ANY_OPENING.match(body):
        for pattern, plainly in _OPENINGS:
            if found := pattern.match(body):
                return found.expand(plainly).lstrip() + body[found.end() :]
    if body.startswith("('"):
        body = body.replace("',", "").replace("'", "")  # Python 2's `print(a, b)`
    if not body.isascii():
        for pattern, plainly in _FOREIGN:
            body = pattern.sub(plainly, body)
        body = body.strip()
    if "n/" in body or "n /" in body or "g/" in body:
        body = _PAIR.sub(r"train loss \5, \2\4 loss \6", body)
    return body


def with_loss_named(body: str) -> str:
    """For a log that has no loss by that name."""
    return _OTHER_WORD.sub("loss", body)

"""Secrets that follow a name such as `password`, in code, a command, a dump or a table.

Training logs say "token", "key" and "pass" all the time, so the vaguer the name is, the more the
value must look like a secret.
"""

import re
from collections.abc import Iterator

from monitor.model.secrets.by_look import is_random

_CUES = ("key", "token", "pass", "pw", "secret", "credential", "auth", "pat")
_NAMED = re.compile(
    r"""(?: key | token | pass(?:word|wd|phrase)? | pwd? | secret | credentials? | auth | _pat )
        (?= (?: (?P<assigned> \\?["']?\]?[ \t]{0,200}+ (?: :[ ]str[ ]= | => | :=? | =(?!=) | [|│┃] )
                            | [ ]?\.{3,200}+[ ] | \t | [ ]{2} | >(?=[^<\s]{1,512}</) ) [ \t]{0,200}+
              | (?P<listed> \\?["'],[ ]?(?=\\?["']) )
              | [ ](?:is[ ])? )
            (?: b?(?P<quote>\\?["']) (?P<quoted>[^\n]{1,512}?) (?P=quote)
              | \\?["']? (?P<bare><?[^\s"',;&)}\]<]{1,128}+) ) )
    """,
    re.VERBOSE | re.IGNORECASE,
)
_REST_OF_VALUE = re.compile(r"""(?:[^\s"',;&)}\]<]++|<(?!/))*+""")
_NAME_BEFORE = re.compile(r"(?:(?<![^\s\"'])--)?(?:\w+ key|\w[\w-]*)$", re.IGNORECASE)
_PASSWORD = re.compile(
    r"""(?: pass(?:word|wd|phrase) | secret | credentials?
          | (?:api|access|secret|private|routing|account|wandb|auth|license|storage)[_ -]?key
          | (?:db|sql|pg|redis|mongo|user|admin|root|smtp|mail|ftp|proxy|auth|^-)[_-]?(?:pass|pwd?)
        )$""",
    re.VERBOSE | re.IGNORECASE,
)
_PASSWORD_VARIABLE = re.compile(r"(?!.*(?:WARD|LOW|HIGH|BAND)_)(?:\w+_PWD?|(?:\w+_)?PASS)")
_NOT_A_CREDENTIAL = re.compile(
    r"(?:cache|hash|commit|pad|eos|bos|unk|sep|cls|mask|per)[_ -]?(?:key|token)$", re.IGNORECASE
)
_NO_VALUE = re.compile(
    r"none|null|true|false|<.*>|\$\{?\w+\}?|\*+|[|│┃=:-]+|\{\}?|\[|os\.(?:environ|getenv).*",
    re.IGNORECASE,
)
_PATH = re.compile(r"(?:~|\.{1,2})?/[a-z._]+(?:/[\w.@+-]+)*/?")
_TOKEN = re.compile(
    r"""(?=.*[A-Za-z]) (?=.*\d|.{20})
        (?! [\d.]+(?:e[-+]?\d+)?[a-z/]{0,8}$ | \d{4}-\d\d-\d\dT )
        [\w.~+/=:!@#$%^*-]{8,}""",
    re.VERBOSE | re.ASCII,
)
_OPAQUE = re.compile(
    r"(?=.*\d)(?=.*[a-f])(?:[a-z]+[-_])?(?:[\da-f]{16,}|[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12})",
    re.IGNORECASE,
)


def spans(text: str) -> Iterator[tuple[int, int]]:
    lowered = text.lower()
    if not any(cue in lowered for cue in _CUES):
        return
    done = 0
    while match := _NAMED.search(text, done):
        group, done = "quoted" if match["quoted"] else "bare", match.end()
        name = _NAME_BEFORE.search(text, max(0, match.start() - 40), match.end())
        if name and _is_secret(name[0], match, match[group]):
            start, done = match.span(group)
            if group == "bare" and (rest := _REST_OF_VALUE.match(text, done)):
                done = rest.end()
            yield start, done


def _is_secret(name: str, match: re.Match[str], value: str) -> bool:
    if _NO_VALUE.fullmatch(value) or _PATH.fullmatch(value) or _NOT_A_CREDENTIAL.search(name):
        return False
    is_flag, gap = name.startswith("--"), match["assigned"] or ""
    # Without these signs it is prose, as in "the password is wrong", or a list of names.
    is_value = (
        gap or (is_flag and not value.startswith("--")) or (match["listed"] and name.isupper())
    )
    is_password = _PASSWORD.search(name) or (_PASSWORD_VARIABLE.fullmatch(name) and "=" in gap)
    if is_password and is_value:
        return True
    if is_password or name.lower().endswith("token"):
        return _TOKEN.fullmatch(value) is not None
    return _OPAQUE.fullmatch(value) is not None or is_random(value, at_least=12)

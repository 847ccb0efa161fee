"""Secrets that their place gives away: in a URL, a header or a well-known command."""

import re
from collections.abc import Iterator

# What parts two arguments, on a command line or in the list that CalledProcessError prints.
_NEXT = r"""(?:\\?["'],[ ]?\\?["'] | [ =]{1,4}\\?["']?)"""
_UNTIL_OPTION = r"""[^\n]{0,400}? [\s"']"""
_ARGUMENT = r"""[^\s"'\\]+"""

# A pattern's one group is the secret. It is tried only on text that holds one of its cues, since a
# substring search is far cheaper.
_PLACES = [
    (("://",), r"://[^\s/:@]{0,128}: ([^\s/]{1,256}) @"),
    (("://",), r"https?:// ( (?=[^\s/:@]{0,64}\d)[^\s/:@]{12,256} | \w{20,256} ) (?::[^\s/]*)?@"),
    (
        (".com/", "api.telegram"),
        r"""(?: hooks\.slack\.com/\w+/ | discord(?:app)?\.com/api/webhooks/ | hc-ping\.com/
              | webhook\.office\.com/\w+/ | api\.telegram\.org/bot ) ([\w/:@-]+)""",
    ),
    (
        ("?", "&"),
        r"""[?&] (?:sig|signature|key|x-amz-signature|x-amz-credential|x-goog-signature)
            = ([^\s&"']+)""",
    ),
    (
        ("authorization", "bearer"),
        r"""(?: \bauthorization["']?\s{0,4}[:=]\s{0,4}["']?(?:basic|bearer|token)[ ] | \bbearer[ ] )
            ([\w.~+/=-]{8,})""",
    ),
    (("cookie",), r"""\bcookie["']?:[ ]["']? ([\w.-]{1,64}=[^\n"']+)"""),
    (("wandb login",), r"\bwandb[ ]login[ ](?:--relogin[ ])? ([\w-]{20,})"),
    (
        ("curl",),
        rf"""\bcurl\b {_UNTIL_OPTION} (?:-[a-z]{{0,6}}u|--user|--proxy-user) {_NEXT}?
             [^\s:"']{{0,128}}: ({_ARGUMENT})""",
    ),
    (
        ("sshpass", "login"),
        rf"""\b(?: sshpass | (?:docker|podman|registry|az){_NEXT}login ) (?:\b {_UNTIL_OPTION})
             -p {_NEXT} ({_ARGUMENT})""",
    ),
    (("mysql",), rf"\bmysql\w{{0,8}}\b {_UNTIL_OPTION} (?-i:-p) ({_ARGUMENT})"),
    (("redis-cli",), rf"\bredis-cli\b {_UNTIL_OPTION} -a {_NEXT} ({_ARGUMENT})"),
    (("auth",), r"""auth(?:=|[ ]=[ ])?\( ["'][^"'\n]{0,128}["'],[ ]?["'] ([^"'\n]{1,256})"""),
    (("private key",), r"-----BEGIN[ ][A-Z ]{0,20}PRIVATE[ ]KEY----- ((?s:.+))"),
]
_COMPILED = [(cues, re.compile(pattern, re.VERBOSE | re.IGNORECASE)) for cues, pattern in _PLACES]


def spans(text: str) -> Iterator[tuple[int, int]]:
    lowered = text.lower()
    for cues, pattern in _COMPILED:
        if any(cue in lowered for cue in cues):
            yield from (match.span(1) for match in pattern.finditer(text))

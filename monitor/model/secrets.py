"""Hides the tokens and keys that jobs print, before their lines are stored or sent.

It knows secrets by their issuer's prefix or by the name in front of them, so it misses a bare
random string. Training logs say "token" all the time, so a name alone is not enough: the value
must look like a secret too.
"""

import re

MASK = "***"

_ISSUED = re.compile(
    r"""(?<![A-Za-z0-9_-])(?:
        (?:hf_|api_org_|gh[pousr]_|npm_|gsk_|r8_)[A-Za-z0-9]{20,}
      | (?:github_pat_|glpat-|sk-|xox[abeprs]-|xapp-|pypi-|nvapi-|wandb_v1_|dapi|AIza|ya29\.)
        (?=[\w-]{0,80}?[0-9A-Z])[\w-]{20,}
      | whsec_[A-Za-z0-9+/=]{16,}
      | (?:AKIA|ASIA)[A-Z0-9]{16}
      | eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*
    )""",
    re.VERBOSE | re.ASCII,
)
# Group 1 stays, and the rest of the match is the secret.
_PLACED = re.compile(
    r"""( ://[^\s/:@]{0,128}: ) [^\s/]{1,256}(?=@)
      | ( hooks\.slack\.com/\w+/ | discord(?:app)?\.com/api/webhooks/ | hc-ping\.com/ ) [\w/-]+
      | ( [?&](?:sig|signature|key|x-amz-signature|x-amz-credential|x-goog-signature)= ) [^\s&"']+
      | ( \bauthorization["']?\s{0,4}[:=]\s{0,4}["']?(?:basic|bearer|token)\s | \bbearer\s )
        [\w.~+/=-]{8,}
      | ( \bwandb\ login\ (?:--relogin\ )? ) [\w-]{20,}
      | ( -----BEGIN\ [A-Z\ ]{0,20}PRIVATE\ KEY----- ) (?s:.+)
    """,
    re.VERBOSE | re.IGNORECASE,
)
_NAMED = re.compile(
    r"""(?P<name> (?:api|access|secret|private|routing|account|wandb|auth)[_ -]?key
          | password | passwd | secret | credentials? | token )
        (?P<gap> \\?["']?[ \t]{0,4}(?:[:=]|[ ]\.{3,80}[ ])[ \t]{0,4} | [ ] )
        (?P<value> "[^"\n]{1,512}" | '[^'\n]{1,512}' | \\?["']?[^\s"',;&)}\]]++ )
    """,
    re.VERBOSE | re.IGNORECASE,
)
_FLAG = re.compile(r"(?<!\S)--[\w-]*$")
_NO_SECRET = re.compile(r"none|null|true|false|<.*>|\$\{?\w+\}?|\*+|", re.IGNORECASE)
_TOKEN_LIKE = re.compile(
    r"(?=.*[A-Za-z])(?=.*\d|.{20})(?![\d.]+(?:e[-+]?\d+|[a-z]{1,2})$)[\w.~+/=:-]{8,}", re.ASCII
)

# Most lines hold none of these, and a substring search is far cheaper than the patterns.
_ISSUED_HINTS = (
    *("hf_", "api_org_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "npm_", "gsk_", "r8_", "_pat_"),
    *("glpat-", "sk-", "xox", "xapp-", "pypi-", "nvapi-", "wandb_v1_", "dapi", "aiza", "ya29."),
    *("whsec_", "akia", "asia", "eyj"),
)
_PLACED_HINTS = ("://", ".com/", "authorization", "bearer", "wandb login", "private key")
_NAMED_HINTS = ("passw", "secret", "credential", "key")
_TOKEN_HINT = re.compile(r"token(?![a-z_])")


def mask(text: str) -> str:
    lowered = text.lower()
    if any(hint in lowered for hint in _PLACED_HINTS):
        text = _PLACED.sub(lambda match: match[match.lastindex or 0] + MASK, text)
    if any(hint in lowered for hint in _ISSUED_HINTS):
        text = _ISSUED.sub(MASK, text)
    if any(hint in lowered for hint in _NAMED_HINTS) or _TOKEN_HINT.search(lowered):
        text = _NAMED.sub(_mask_named, text)
    return text


def _mask_named(match: re.Match[str]) -> str:
    name, gap, quoted = match.group("name", "gap", "value")
    value = quoted.strip("\\\"'")
    if _NO_SECRET.fullmatch(value):
        return match[0]
    is_prose = gap == " " and not _FLAG.search(
        match.string, max(0, match.start() - 40), match.start()
    )
    if (is_prose or name.lower() == "token") and not _TOKEN_LIKE.fullmatch(value):
        # What looked like a value may be the next name, as in `token password=…`.
        return name + gap + (_NAMED.sub(_mask_named, quoted) if len(quoted) < 200 else quoted)
    return name + gap + quoted.replace(value, MASK)

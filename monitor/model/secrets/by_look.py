"""Secrets that look the part: an issuer's prefix, or a long run of random characters.

Hex alone proves nothing, since commits and checksums look the same as a W&B key. It is masked only
after a word such as "key" or "login".
"""

import re
from collections.abc import Iterator

_ISSUED = re.compile(
    r"""(?<![A-Za-z0-9_-])(?:
        (?:hf_|api_org_|gh[pousr]_|npm_|gsk_|r8_|[sr]k_live_)[A-Za-z0-9]{20,}
      | (?:github_pat_|glpat-|sk-|xox[abeprs]-|xapp-|pypi-|nvapi-|wandb_v1_|dapi|AIza|ya29\.)
        (?=[\w-]{0,80}?[0-9A-Z])[\w-]{20,}
      | whsec_[A-Za-z0-9+/=]{16,}
      | (?:AKIA|ASIA)[A-Z0-9]{16}
      | local-[0-9a-f]{40}
      | eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*
    )""",
    re.VERBOSE | re.ASCII,
)
_CANDIDATE = re.compile(r"(?<![\w+/-])[\w+/-]{20,}+={0,2}", re.ASCII)
_URL = re.compile(r"https?://\S+")
_URL_PART = re.compile(r"(?<=/)[\w-]{20,}+", re.ASCII)
_HEX = re.compile(r"(?=.*\d)(?=.*[a-f])[\da-f]{32,}", re.IGNORECASE)
_CONTEXT = re.compile(
    r"""(?<![a-z]) (?: (?P<secret> (?:api)?keys? | token | secrets? | passw(?:or)?d | credentials?
                                 | auth(?:orization|enticat\w+)? | login(?![\d-]|[ ]node) )
                     | commit | sha\d* | md5 | hash | digest | checksum | fingerprint | etag | git
                     | rev(?:ision)? | cache(?:[_ ]key)? | u?u?id | name | run | job | group
                     | version | world_info )
        (?![a-z])""",
    re.VERBOSE | re.IGNORECASE,
)
_CONTEXT_CHARS = 60
_FILE_SUFFIX = re.compile(r"\.[a-z][a-z0-9]{0,11}\b")
_FOLDER = re.compile(r"(?:^|/)(?:[a-z_-]{3,}[\d_-]*|[A-Z][a-z]{3,})(?:/|$)")
# Names from code with too few whole words: mangled C++, `GlmMoeDsaForCausalLM`, `cuGetPCIBusId`.
_CODE = re.compile(r"^_Z|(?:For|Get|Set)[A-Z]")
_WORD = re.compile(r"[A-Z]?[a-z]{3,}|[A-Z]{4,}(?![a-z])")
_VOWEL = re.compile(r"[aeiouy]", re.IGNORECASE)
_CASE_CHANGE = re.compile(r"[a-z][A-Z]")
_DIGITS = re.compile(r"\d+")
_LONGEST_SAMPLE = 200


def spans(text: str) -> Iterator[tuple[int, int]]:
    candidates = [*_CANDIDATE.finditer(text), *_url_parts(text)]
    if candidates or "eyJ" in text:
        yield from (match.span() for match in _ISSUED.finditer(text))
    for match in candidates:
        word, (start, end) = match[0], match.span()
        is_hex = _HEX.fullmatch(word)
        if not (is_hex or is_random(word)) or _FILE_SUFFIX.match(text, end):
            continue
        before = text[max(0, start - _CONTEXT_CHARS) : start].rpartition("\n")[2]
        nearest = [None, *_CONTEXT.finditer(before)][-1]
        # `run_id=…` names what follows it, where "run 3 failed with …" does not.
        is_named = nearest and not re.search(r"\w", before[nearest.end() :])
        if is_hex and before.endswith("/"):
            continue
        if (nearest and nearest["secret"]) or not (is_hex or is_named):
            yield start, end


def _url_parts(text: str) -> Iterator[re.Match[str]]:
    """A random part of a file's path is a name, but that of a URL often grants access."""
    for url in _URL.finditer(text):
        yield from _URL_PART.finditer(text, *url.span())


def is_random(value: str, at_least: int = 20) -> bool:
    """Whether it reads as generated, unlike a path, a run's name or an identifier from code."""
    sample = value[:_LONGEST_SAMPLE].rstrip("=")
    plain = re.sub(r"[+/_-]", "", sample)
    if len(sample) < at_least or not (plain.isascii() and plain.isalnum()):
        return False
    if _CODE.search(sample) or ("/" in sample and _FOLDER.search(sample)):
        return False
    length, numbers = len(plain), _DIGITS.findall(plain)
    words = (word for word in _WORD.findall(sample) if 5 * len(_VOWEL.findall(word)) >= len(word))
    # Random letters hold few words and few vowels. Either can be many by chance, but seldom both.
    is_wordy = sum(map(len, words)) + len(_VOWEL.findall(plain)) >= 0.72 * length
    if len(sample) - length > 1 + length / 8 or sum(map(len, numbers)) > 0.45 * length:
        return False
    if plain.islower() or plain.isupper():
        is_unbroken = length == len(sample) >= 32 and not _HEX.fullmatch(plain)
        return is_unbroken and len(numbers) >= length / 10
    return len(_CASE_CHANGE.findall(sample)) >= length / 16 and not is_wordy

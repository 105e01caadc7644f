"""The names of live sources: `webcam`, `webcam:1` and stream URLs. Importing this costs nothing."""

import re

_CAMERA = re.compile(r"webcam(?::(.*))?", re.DOTALL)
# Any scheme: taken for a missing file, a mistyped rstp:// would be printed and saved with its password.
_URL = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)
# Up to the last @, because people type passwords that hold @, / or # without escaping them.
_LOGIN = re.compile(r"(?<=://).*@", re.DOTALL)
# Many cameras take the password in the query or the path instead: ?pwd=…, /user=admin_password=…_channel=1
_SECRET = re.compile(r"((?:pass\w*|pwd?|pas|psw|secret|token|key|auth\w*|sig\w*|[?&]p)=)[^&]*", re.IGNORECASE)


def is_live(source: str) -> bool:
    return bool(_CAMERA.fullmatch(source) or _URL.match(source))


def camera_number(source: str) -> str | None:
    """What follows `webcam:` as typed, "0" for plain `webcam`, and None for anything else."""
    match = _CAMERA.fullmatch(source)
    return match and ("0" if match[1] is None else match[1])


def public_name(source: str) -> str:
    """`source` without its login, fit to print or save."""
    if "://" not in source:
        return source
    # An @ may also be part of a password in the query, where cutting up to it would expose the rest.
    hidden = [match.span() for match in _LOGIN.finditer(source)]
    hidden += [(match.end(1), match.end()) for match in _SECRET.finditer(source)]
    name, position = "", 0
    for start, end in sorted(hidden):
        if start > position:
            name += source[position:start] + ("***@" if source[start:end].endswith("@") else "***")
        position = max(position, end)
    return name + source[position:]

"""How to get an extra. renom_like is not on PyPI, so no command may ask an index for it."""

import re
import shlex


def advice(extra: str, *others: str) -> str:
    """A command that names the extra's own packages, so it needs no checkout and no build.

    `others` are requirements that pip must keep satisfied.
    """
    from importlib import metadata

    try:
        lines = [line.partition(";") for line in metadata.requires("renom_like") or ()]
    except metadata.PackageNotFoundError:
        lines = []
    marker = re.compile(rf"extra == ['\"]{extra}['\"]")
    packages = [name.strip() for name, _, condition in lines if marker.search(condition)]
    place = "" if packages else " in a checkout of renom_like,"
    command = shlex.join(["pip", "install", *(packages or [f".[{extra}]"]), *others])
    return f"For the {extra} extra,{place} run: {command}"

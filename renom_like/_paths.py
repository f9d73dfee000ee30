"""The paths that users give us."""

import os
import re
from pathlib import Path

FilePath = str | os.PathLike[str]


def local_path(given: FilePath) -> Path:
    """With `~` for the home folder. A URL is refused, since it would pass for a folder's name."""
    name = os.fsdecode(given)
    if re.match(r"[A-Za-z][\w+.-]+://", name):
        raise ValueError(f"{name} is a URL. Give a path on this machine, and copy the file.")
    return Path(os.path.expanduser(name))

"""Where softarm keeps what it can make again."""

import os
from pathlib import Path

import platformdirs


def cache_folder(name: str) -> Path:
    """The folder for one kind of thing, made if need be: in SOFTARM_CACHE, or the user's cache."""
    root = os.environ.get("SOFTARM_CACHE") or platformdirs.user_cache_dir("softarm")
    folder = Path(root).resolve() / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder

"""Libraries that only some commands need."""

import importlib.util

from continuum.errors import SoftarmError


def require_extra(extra: str, *modules: str) -> None:
    if missing := [name for name in modules if not importlib.util.find_spec(name)]:
        command = f'pip install ".[{extra}]"'
        raise SoftarmError(f"this needs {' and '.join(missing)}. In a clone, run: {command}")

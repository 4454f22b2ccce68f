"""Figures as files. They are drawn without a display, and without pyplot's global state."""

import io
from typing import Any

import matplotlib
from matplotlib.figure import Figure

# Text stays text, in fonts that publishers accept, and the same figure gives the same file.
_VECTOR: Any = {"pdf.fonttype": 42, "svg.fonttype": "none", "svg.hashsalt": "softarm"}


def rendered(figure: Figure, kind: str = "png", dpi: int = 110) -> bytes:
    """`kind` is png, pdf or svg."""
    buffer = io.BytesIO()
    with matplotlib.rc_context(_VECTOR):
        figure.savefig(buffer, format=kind, dpi=dpi, bbox_inches="tight")
    return buffer.getvalue()


def literal(text: str) -> str:
    """A user's text as a label, which matplotlib will neither hide nor take for mathematics."""
    return " " * text.startswith("_") + text.replace("$", r"\$")

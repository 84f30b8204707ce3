"""Extracts and runs the code examples of a documentation page, to keep them consistent with the code."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def extract_examples(page, language="python"):
    """Return the fenced `language` blocks of `page`, padded with blank lines to preserve their line numbers."""
    text = (DOCS / page).read_text("utf-8")
    blocks = re.finditer(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    return ["\n" * text.count("\n", 0, block.start(1)) + block[1] for block in blocks]


def run_examples(page, **namespace):
    """Execute the Python blocks of `page` in order with the globals `namespace`, and return those globals."""
    blocks = extract_examples(page)
    assert blocks, f"{page} has no Python example"
    for block in blocks:
        exec(compile(block, str(DOCS / page), "exec"), namespace)
    return namespace

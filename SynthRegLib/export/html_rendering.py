"""HTML template rendering. Every value is escaped, so user text is never interpreted as markup."""

from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from SynthRegLib.qa.verdict import COLORS

TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")


def render_template(template_path: Path, **context: object) -> str:
    """Return the template rendered with `context`. It may extend page.html, with the blocks `title` and `body`."""
    environment = Environment(
        loader=FileSystemLoader([template_path.parent, TEMPLATE_DIRECTORY]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["figure"] = format_number
    return environment.get_template(template_path.name).render(colors=COLORS, **context)


def format_number(value: float | None, digits: int = 2) -> str:
    return "n/a" if value is None else f"{value:z.{digits}f}"

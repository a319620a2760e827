"""Filling a template. Every value is escaped, and the page's own policy forbids scripts and requests."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined


def render(template: str, **values: Any) -> bytes:
    environment = Environment(
        loader=PackageLoader("pipelines.html"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"whole": "{:,.0f}".format, "rough": rough, "share": share, "fixed": fixed}
    environment.filters["counted"] = counted
    return environment.get_template(template).render(values).encode()


def rough(number: float) -> str:
    """Three significant digits, with no exponent for the sizes that people read."""
    return f"{number:,.0f}" if 100 <= abs(number) < 1e12 else f"{number:.3g}"


def counted(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'' if round(number) == 1 else 's'}"


def fixed(number: float | None, digits: int = 3) -> str:
    return "none" if number is None else f"{number:.{digits}f}"


def share(fraction: float) -> str:
    """Never rounds a few to none, or nearly all to all."""
    if 0 < fraction < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < fraction < 1 else f"{fraction:.1%}"

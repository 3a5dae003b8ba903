"""Make SVG elements. An attribute is spelled as a keyword: `class_`, `font_size`."""

from xml.etree.ElementTree import Element, SubElement


def add(parent: Element, tag: str, text: str | None = None, **attributes: object) -> Element:
    element = SubElement(parent, tag, attributes_of(**attributes))
    element.text = text and _printable(text)
    return element


def attributes_of(**attributes: object) -> dict[str, str]:
    return {
        name.rstrip("_").replace("_", "-"): _printable(
            str(round(value, 1) if isinstance(value, float) else value)
        )
        for name, value in attributes.items()
        if value is not None
    }


def _printable(text: str) -> str:
    """Replace control characters with spaces, since XML has no way to write most of them."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)

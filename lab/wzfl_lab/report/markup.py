"""HTML and SVG as a tree, so that whatever a user named is only ever text."""

from collections.abc import Iterable
from xml.etree.ElementTree import Element

Child = Element | str | Iterable["Child"]


def tag(name: str, /, *children: Child, **attributes: str | float) -> Element:
    """`name` may end in `.class`. In the name of an attribute, `_` stands for `-`."""
    name, *classes = name.split(".")
    element = Element(name, {"class": " ".join(classes)} if classes else {})
    for key, value in attributes.items():
        element.set(key.replace("_", "-"), value if isinstance(value, str) else f"{value:.5g}")
    _append(element, children)
    return element


def _append(parent: Element, child: Child) -> None:
    if isinstance(child, Element):
        parent.append(child)
    elif not isinstance(child, str):
        for item in child:
            _append(parent, item)
    elif len(parent):
        parent[-1].tail = (parent[-1].tail or "") + child
    else:
        parent.text = (parent.text or "") + child

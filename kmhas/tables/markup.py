"""Reading the HTML that video and forum APIs return as the text that it shows."""

import html
import re
from html.entities import html5

from kmhas.tables.text import Edit, edited

_BREAKS = "br|p|div|li|ul|ol|blockquote|hr|pre|h[1-6]|table|thead|tbody|tr|td|th|aside"
_INLINE = "a|b|i|u|s|em|strong|strike|del|ins|span|font|img|code|sub|sup|small|big|mark|wbr"
# The first attribute must have a value, so that `a<b and c>d` is no tag.
_VALUE = r"""=(?:"[^"<>]*+"|'[^'<>]*+'|[^\s"'<>]++)"""
_ATTRIBUTES = rf"(?:\s+[\w:-]++{_VALUE}(?:\s+[\w:-]++(?:{_VALUE})?+)*+)?+"
_MARKUP = re.compile(
    rf"(?!(?-i:<[A-Z]>))</?(?:({_BREAKS})|{_INLINE}){_ATTRIBUTES}\s*+/?>|<!--[^<>]*-->"
    r"|((?:&#5[5-7]\d{3};){2}|&(?:#\d{1,7}|#x[\da-f]{1,6}|\w{2,8});)",
    re.IGNORECASE | re.ASCII,
)


def _shown(markup: re.Match[str]) -> str:
    entity = markup[2]
    if entity is None:
        return "\n" if markup[1] else ""
    if entity.count("&") == 2:  # an emoji's two halves in UTF-16, or two late syllables
        halves = "".join(chr(int(number)) for number in re.findall(r"\d+", entity))
        return halves.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    # `unescape` would also take the start of an unknown name.
    return html.unescape(entity) if entity[1] == "#" or entity[1:] in html5 else entity


HTML: list[Edit] = [(_MARKUP, _shown), (re.compile("\xa0"), lambda _: " ")]


HTML_BREAKS: list[Edit] = [(_MARKUP, lambda markup: "\n" if markup[1] else markup[0])]


def html_blanked(text: str) -> str:
    """With spaces in place of its markup, so that offsets stay as they are."""
    return _MARKUP.sub(lambda own: own[0] if _shown(own) == own[0] else " " * len(own[0]), text)


def may_hold_html(text: str) -> bool:
    return "<" in text or "&" in text


def without_html(text: str) -> str:
    return edited(text, HTML) if may_hold_html(text) else text

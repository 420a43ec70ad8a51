"""Fonts for users' text, chosen label by label so that Matplotlib's settings stay as they are."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from importlib import metadata

from matplotlib import font_manager
from matplotlib.font_manager import FontProperties
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

# Matplotlib ships this one, so every machine has it.
_USUAL = "DejaVu Sans"
# What Windows, macOS and Linux desktops have for Korean. Any other installed font comes after these.
_PREFERRED = ("Malgun Gothic", "Apple SD Gothic Neo", "Noto Sans CJK KR", "NanumGothic", "Arial Unicode MS")
# These claim characters that they draw as boxes, or as bitmaps of one size.
_UNUSABLE = ("last resort", "lastresort", "emoji")


def make_legible(text: Text) -> None:
    """Set a label as plain text, in a font that has its characters."""
    words = text.get_text()
    text.set(usetex=False, parse_math=False, fontfamily=_USUAL)
    if words.isascii():
        return
    families, path, _ = _fonts_for(frozenset(words) - {"\n"})
    if path is None:
        text.set_fontfamily(families)
    else:
        text.set_fontproperties(FontProperties(fname=path, size=text.get_fontsize()))


def drawable(words: str) -> str:
    """Characters that no font has are spelled out, since boxes would all look alike."""
    lacking = set() if words.isascii() else _fonts_for(frozenset(words))[2]
    return "".join(ascii(letter)[1:-1] if letter in lacking else letter for letter in words)


@lru_cache(maxsize=1024)
def _fonts_for(letters: frozenset[str]) -> tuple[list[str], str | None, set[str]]:
    """Installed families to fall back through, or else one font file; and the letters still lacking."""
    families, lacking = [], set(letters)
    for family, path in _installed():
        if not lacking:
            break
        if found := _covered(path, lacking):
            families.append(family)
            lacking -= found
    if lacking and (packaged := _packaged()) is not None:
        # A font that Matplotlib does not list cannot be a fallback: it must set the whole label.
        left = set(letters) - _covered(packaged, set(letters))
        if len(left) < len(lacking):
            return [], packaged, left
    return families or [_USUAL], None, lacking


def _installed() -> Iterator[tuple[str, str]]:
    regular = {
        font.name: font.fname
        for font in font_manager.fontManager.ttflist
        if (font.style, font.stretch) == ("normal", "normal") and font.weight in (400, "normal")
    }
    for family in dict.fromkeys([_USUAL, *_PREFERRED, *sorted(regular)]):
        if family in regular and not any(word in family.lower() for word in _UNUSABLE):
            yield family, regular[family]


@cache
def _packaged() -> str | None:
    """The font that is installed beside slopewise on Linux. Importing its package would change rcParams."""
    with suppress(metadata.PackageNotFoundError):
        package = metadata.distribution("koreanize-matplotlib")
        return str(package.locate_file("koreanize_matplotlib/fonts/NanumGothic.ttf"))
    return None


def _covered(path: str, letters: set[str]) -> set[str]:
    try:
        font = FT2Font(path)
    except (OSError, RuntimeError):  # Matplotlib's list can outlive a font.
        return set()
    return {letter for letter in letters if font.scalable and font.get_char_index(ord(letter))}

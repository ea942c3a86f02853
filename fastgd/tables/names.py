"""Finding columns by name or by position."""

import difflib
from collections.abc import Collection, Sequence

Name = str | int


class Header:
    """The columns of a file or a frame. Without names of their own, they are named by position."""

    title: str
    """What messages call it."""
    names: list[str]
    has_names = True
    unnamed: Collection[str] = ()
    hidden: Collection[str] = ()
    """Those that are used only when asked for, such as an index."""

    def find(self, wanted: Name) -> str:
        """By its name, or else by its position from 0."""
        names, text = self.names, str(wanted).strip()
        if isinstance(wanted, str) and (wanted in names or text in names):
            return wanted if wanted in names else text
        if len(alike := [name for name in names if name.lower() == text.lower()]) == 1:
            return alike[0]
        names = [name for name in names if name not in self.hidden]
        if text.removeprefix("-").isdecimal() and -len(names) <= int(text) < len(names):
            return names[int(text)]
        raise ValueError(self._no_such_column(text))

    def find_all(self, wanted: Sequence[Name]) -> list[str]:
        """Several names may be joined by commas, unless a column has just that name."""
        present = set(self.names)
        names = (
            name
            for each in wanted
            for name in (
                each.split(",") if isinstance(each, str) and each not in present else [each]
            )
        )
        return [str(name) if name in present else self.find(name) for name in names]

    def require(self, names: Sequence[str]) -> None:
        present = set(self.names)
        if missing := [name for name in names if name not in present]:
            raise ValueError(self._no_such_column(missing[0]))

    def _no_such_column(self, name: str) -> str:
        if not self.has_names:
            advice = f"It has no header, so its columns are 0 to {len(self.names) - 1}"
        else:
            lowered = {column.lower(): column for column in self.names}
            nearest = difflib.get_close_matches(name.lower(), lowered, n=3, cutoff=0.5)
            shown = ", ".join(map(repr, [lowered[each] for each in nearest] or self.names[:8]))
            advice = f"Did you mean {shown}?" if nearest else f"Its first columns are {shown}"
        return f"{self.title} has no column {name!r}. {advice}"

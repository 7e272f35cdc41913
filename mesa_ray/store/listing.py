"""What an object store holds, from a request for each thousand files in place of one or two for each file."""

from collections.abc import Callable, Sequence

from pyarrow.fs import FileInfo

Infos = dict[str, FileInfo]  # by name


class Listing:
    """It is right for as long as it is told of every change. Each area is listed when it is first asked about."""

    def __init__(self, list_area: Callable[[str], Infos], look_up: Callable[[Sequence[str]], Infos]) -> None:
        self._list_area = list_area
        self._look_up = look_up
        self._areas: dict[str, Infos] = {}
        self._changed: set[str] = set()

    def find(self, names: Sequence[str]) -> Infos:
        """Those of the names that are there."""
        found = self._look_up([name for name in names if not _area(name)])
        areas = {area: self._current(area) for area in set(map(_area, names)) if area}
        for name in names:
            if info := areas.get(_area(name), {}).get(name):
                found[name] = info
        return found

    def under(self, folder: str) -> Infos:
        area = _area(f"{folder}/")
        if not area:
            return self._list_area(folder)
        return {name: info for name, info in self._current(area).items() if name.startswith(f"{folder}/")}

    def forget(self, name: str) -> None:
        if _area(name) in self._areas:
            self._changed.add(name)

    def _current(self, area: str) -> Infos:
        if area not in self._areas:
            self._areas[area] = self._list_area(area)
        infos = self._areas[area]
        changed = [name for name in self._changed if _area(name) == area]
        for name in changed:
            self._changed.remove(name)
            infos.pop(name, None)
        infos |= self._look_up(changed)
        return infos


def _area(name: str) -> str:
    """A folder at the top, or one in a hidden folder there. A file in neither, such as the lease, has none."""
    depth = 2 if name.startswith(".") else 1
    parts = name.split("/")
    return "/".join(parts[:depth]) if len(parts) > depth else ""

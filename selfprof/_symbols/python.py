"""Names Python frames. Every format takes equal names for one function, so others must differ."""

from selfprof._model.profile import Frame, Location
from selfprof._model.recording import PythonFrame
from selfprof._support.pacing import breathe

_MAX_NAMES = 50_000

_new = tuple.__new__  # a NamedTuple's own constructor is twice as slow

_Place = tuple[str, int]  # a function's file and first line


def python_location(frame: PythonFrame) -> Location:
    (module, qualname, filename, first_line), line = frame
    name = f"{module}.{qualname}" if module else qualname
    if qualname.endswith("<lambda>"):
        name = f"{name}:{first_line}"
    named = _new(Frame, (name, "python", filename, line, first_line, "", ""))
    return _new(Location, ((named,), 0, None))


class Namesakes:
    """Of the functions that share a name, one keeps it: the same one in each later profile."""

    def __init__(self) -> None:
        self._keepers: dict[str, _Place] = {}

    def tell_apart(self, locations: list[Location]) -> None:
        keepers = self._keepers = self._keepers if len(self._keepers) < _MAX_NAMES else {}
        new: dict[str, _Place] = {}
        doubtful: set[str] = set()
        for location in locations:
            breathe()
            name, kind, filename, _, first_line, _, _ = location.frames[0]
            if kind == "python":
                place = filename, first_line
                if (other := keepers.get(name) or new.setdefault(name, place)) != place:
                    doubtful.add(name)
                    if name in new:
                        new[name] = min(other, place, key=_precedence)
        keepers.update(new)
        for index, location in enumerate(locations if doubtful else ()):
            breathe()
            frame = location.frames[0]
            if frame.kind == "python" and frame.name in doubtful:
                name = _name_beside(keepers[frame.name], frame)
                locations[index] = Location((frame._replace(name=name),))


def _precedence(place: _Place) -> tuple[bool, _Place]:
    return place[0].startswith("<"), place


def _name_beside(keeper: _Place, frame: Frame) -> str:
    if frame.filename.startswith("<sqlalchemy generated"):  # that goes on to repeat the name
        return f"{frame.name} (generated)"
    if frame.filename != keeper[0]:
        return f"{frame.name} ({frame.filename}:{frame.first_line})"
    return frame.name if frame.first_line == keeper[1] else f"{frame.name}:{frame.first_line}"

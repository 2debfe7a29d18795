"""Memory maps. One that shares a file is made again from the file, and any other keeps its bytes."""

import mmap

import _cellkeep_snapshot as native

from _cellkeep import clean_builtins
from _cellkeep.rules import PIECE_SIZE, CannotSave, Recipe, descriptors, rule
from _cellkeep.rules.helpers import blank, require
from _cellkeep.rules.layouts import UNKNOWN_LAYOUT, Layout

clean_builtins.protect(globals())

_MAP = Layout("data:P size:n position:n offset:q _exports:n fd:i", is_whole=False)


def _kernels_view(address: int) -> tuple[bool, bool]:
    """Whether the mapping is private, and whether it has a file. Without /proc, neither is assumed."""
    try:
        with open("/proc/self/maps", errors="replace") as maps:
            for line in maps:
                span, permissions, _, _, inode, *path = line.split()
                if int(span.partition("-")[2], 16) > address:
                    return permissions[3] == "p", inode != "0" and path[:1] != ["/dev/zero"]
    except OSError:
        pass
    return False, False


@rule("mmap.mmap", subclasses=True)
def save_map(mapping: mmap.mmap) -> Recipe:
    cls = type(mapping)
    if mapping.closed:
        return Recipe(blank, cls, -1, 1).then(mmap.mmap.close).fields_of(mapping)
    state = _MAP.read(mapping)
    if (state["size"], state["position"]) != (mmap.mmap.__len__(mapping), mmap.mmap.tell(mapping)):
        raise CannotSave(UNKNOWN_LAYOUT)
    is_private, has_file = _kernels_view(_MAP.get(mapping, "data"))
    is_private |= "access=ACCESS_COPY" in mmap.mmap.__repr__(mapping)
    if has_file and state["fd"] < 0:
        raise CannotSave("it has not kept its file's descriptor")
    with memoryview(mapping) as view:
        access = mmap.ACCESS_READ if view.readonly else mmap.ACCESS_COPY if is_private else mmap.ACCESS_WRITE
    fd = descriptors.opening(state["fd"]) if state["fd"] >= 0 else -1
    recipe = Recipe(new_map, cls, fd, state["size"], access, state["offset"])
    if access == mmap.ACCESS_COPY:
        recipe.contents(mapping)
    elif access == mmap.ACCESS_WRITE and fd == -1:
        # Even reading a shared page takes memory, so neither side may pass over all of them at once.
        starts = range(0, state["size"], PIECE_SIZE)
        runs = (run for start in starts for run in native.shared_runs(mapping, start, PIECE_SIZE))
        recipe.pieces(native.write_piece, runs)
    return recipe.then(mmap.mmap.seek, state["position"]).fields_of(mapping)


def new_map(cls: type[mmap.mmap], fd: int, size: int, access: int, offset: int) -> object:
    require(fd)
    return mmap.mmap.__new__(cls, fd, size, access=access, offset=offset)

"""Rules for the types, and savers for the process state, that a snapshot cannot save by default.

A file here is imported only once a table below says that it is needed. An operator's modules of rules are
imported when the template starts, use the same functions, and take precedence. The files in layouts/
read private C structs, and those in packages/ load with the package that they are named after.

Rules
    @rule("socket.socket", subclasses=True)
    def save_socket(value): raise CannotSave("a socket belongs to the process that opened it")

A class is named by its `__module__` and `__qualname__`, so no library is imported for its rule. The first
class in a value's MRO that has a rule decides. The rule returns a Recipe:

    Recipe(make, *arguments)      make(*arguments) gives the new value
        .then(fill, *arguments)   fill(value, *arguments), whose arguments may lead back to the value
        .contents(source)         streams a buffer into the value's own, with no copy on either side
        .pieces(fill, iterator)   fill(value, *piece) for each tuple of plain data, made when its turn comes
        .members(fill, iterator)  fill(value, start, *batch) for each new list of objects that the value holds
        .fields_of(original)      gives it the original's attributes and slots
        .at_end(fill, *arguments) as `then`, once every variable is whole

Functions and arguments are saved like any other values, so they share identity with the session. A function
of a rules file is saved by its name, so renaming or moving one needs a row in worker/python/aliases.py. A
dict among the arguments gives paths such as `job.lock` in `lost`. An argument that was lost arrives as a
placeholder, of the type Lost.

An object that a library owns is saved by name, and its rule is not asked unless it says `owned=True`. Then
`existing(value).then(fill, ...)` fills that object in place; so does any `make` that returns an existing
object.

A rule or a step that raises costs only its value. CannotSave gives the reason in your words. `report_lost`
names a part of a value that is otherwise kept. `reduced(value)` is the recipe that pickle's protocol gives,
and `by_fields` overrides that protocol. A rule must leave the value as it was. The session's files are
saved before any rule runs, and restored before any step does.

Process state
    @process_state("working directory", "os", BEFORE_IMPORTS)
    def keep_directory(os): return (os.chdir, os.getcwd())

Such a function is a state saver. Every save begins by calling each one whose module is imported, so it must
be cheap. It returns None if there is nothing to keep, or (apply, *arguments), which a restore calls. Lower
orders are applied first. It may call `report_lost`. `never_patches` stops an attribute from being saved as
a patch to its module, because a state saver has it or it must not be kept. `never_keeps` does the same for
a cache and all that it holds.

Start each file with `clean_builtins.protect(globals())`, and import little: the first save waits for it.
"""

from _cellkeep_snapshot import CannotSave, Lost

from _cellkeep.snapshot.reduce import reduced
from _cellkeep.snapshot.table import (
    AFTER_VARIABLES,
    BATCH_LENGTH,
    BEFORE_IMPORTS,
    BEFORE_VARIABLES,
    LAST,
    PIECE_SIZE,
    Recipe,
    by_fields,
    existing,
    never_keeps,
    never_patches,
    preview,
    process_state,
    report_lost,
    rule,
)

__all__ = [
    "AFTER_VARIABLES",
    "BATCH_LENGTH",
    "BEFORE_IMPORTS",
    "BEFORE_VARIABLES",
    "LAST",
    "PIECE_SIZE",
    "CannotSave",
    "Lost",
    "Recipe",
    "by_fields",
    "existing",
    "keeper",  # an alias of process_state
    "never_keeps",
    "never_patches",
    "preview",
    "process_state",
    "reduced",
    "report_lost",
    "rule",
]


def _by_module(modules_of_files: dict[str, str]) -> dict[str, tuple[str, ...]]:
    sources: dict[str, tuple[str, ...]] = {}
    for file, modules in modules_of_files.items():
        for module in modules.split():
            sources[module] = (*sources.get(module, ()), file)
    return sources


# From a top-level module, or one class, to the files here that have its rules: read when such a value is met.
RULE_SOURCES = _by_module(
    {
        "compression": "_bz2 _compression _lzma bz2 compression gzip lzma zipfile zlib",
        "ctypes": "_ctypes ctypes",
        "duckdb_handles": "_duckdb duckdb",
        "layouts.asyncio": "_asyncio asyncio",
        "layouts.contextvars": "_contextvars decimal.ContextManager",
        "layouts.functools": "functools",
        "layouts.hashlib": "_hashlib",
        "layouts.io": "_io _multibytecodec posix",
        "layouts.iterators": "_struct.unpack_iterator builtins.odict_iterator itertools",
        "layouts.lxml_tools": "lxml",
        "layouts.mmap": "mmap",
        "layouts.numpy": "numpy",
        "layouts.pillow": "builtins.ImagingCore builtins.PixelAccess PIL",
        "layouts.sqlite": "sqlite3",
        "layouts.text": "_csv _elementtree _json _sre re",
        "lazy_imports": "builtins.lazy_import",
        "libraries": "joblib sympy tqdm",
        "logging": "logging",
        "matplotlib": "matplotlib",
        "memory": "_cellkeep_snapshot.Window pickle.PickleBuffer",
        "pandas": "pandas",
        "threads": "_multiprocessing _queue _socket _thread concurrent multiprocessing subprocess threading",
        "values": "_struct.Struct array builtins.frozendict builtins.sentinel codecs collections random "
        "weakref",
    }
)

# From a module to the files here that have its state savers or `never_patches`: read once it is imported.
STATE_SOURCES = _by_module(
    {
        "caches": "llvmlite matplotlib mpmath numba pandas plotly sympy torch",
        "deep_settings": "logging mpmath pydantic scipy threading uuid",
        "layouts.asyncio": "asyncio",
        "layouts.contextvars": "_contextvars _decimal",
        "layouts.random_state": "random",
        "library_settings": "mpmath numpy",
        "logging": "logging",
        "process": "os",
        "stdlib_settings": "calendar csv decimal faulthandler fileinput functools locale mimetypes "
        "multiprocessing socket sqlite3 threading tracemalloc urllib.request warnings weakref "
        "xml.etree.ElementTree",
    }
)

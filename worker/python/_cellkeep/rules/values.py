"""Small values of the standard library."""

from _cellkeep import shield
from _cellkeep.rules import Recipe, by_fields, rule

TYPE_CHECKING = False
if TYPE_CHECKING:
    from struct import Struct

shield.protect(globals())

# Its reducer copies it, and drops its attributes.
by_fields("collections.Counter")


@rule("_struct.Struct")
def save_struct(layout: "Struct") -> Recipe:
    return Recipe(type(layout), layout.format)

"""python-pptx. Its objects are Python fields and lxml's elements, so only its registry needs a keeper."""

from _cellkeep import shield
from _cellkeep.rules import keeper
from _cellkeep.rules.packages.lxml import keep_classes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from _cellkeep.snapshot.table import Call

shield.protect(globals())


@keeper("pptx's element classes", "pptx.oxml")
def keep_element_classes(module: "Any") -> "Call | None":
    return keep_classes(module.element_class_lookup)

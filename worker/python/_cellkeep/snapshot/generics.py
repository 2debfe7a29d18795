"""The objects of `typing`, whose reducers either name a global or subscript a class that may not be whole."""

from _cellkeep import shield
from _cellkeep.snapshot.table import by_fields

shield.protect(globals())

by_fields("typing.NewType")

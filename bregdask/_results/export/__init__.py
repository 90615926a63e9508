"""Any result as one table with ids and kept columns, a piece at a time."""

from bregdask._results.export.tables import tables_of

__all__ = ["tables_of"]

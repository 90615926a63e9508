"""The `ingest` command. In Python, `read_features` does its work."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bregdask._commands.command import SourceCommand

if TYPE_CHECKING:
    import xarray as xr

    from bregdask._analysis.summary import Summary


class IngestJob(SourceCommand):
    """Load tables or arrays into a feature store."""

    name = "ingest"
    example = "digits.csv --label digit --out features.zarr"
    kinds = ("features",)
    copies_source = True

    @staticmethod
    def summary(result: xr.Dataset, measure: str | None) -> Summary:
        from bregdask._analysis.summary import of_features

        return of_features(result)

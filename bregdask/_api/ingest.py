"""The `ingest` command. In Python, `read_features` does its work."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bregdask._api.command import SourceCommand

if TYPE_CHECKING:
    import xarray as xr

    from bregdask._results.summaries.summary import Summary


class IngestJob(SourceCommand):
    """Load tables or arrays into a feature store."""

    name = "ingest"
    example = "digits.csv --label digit --out features.zarr"
    kinds = ("features",)
    copies_source = True

    @staticmethod
    def summary(result: xr.Dataset, measure: str | None) -> Summary:
        import pandas as pd

        from bregdask._results.lookup import plain
        from bregdask._results.summaries.summary import of_variables
        from bregdask._results.wording import count, series

        parts = [count(result.sizes["feature"], "feature")]
        for name, nouns in (("label", ("class", "classes")), ("group", ("group",))):
            if name in result:
                parts.append(count(len(pd.unique(plain(result[name].values))), *nouns))
        samples = count(result.sizes["sample"], "sample")
        return of_variables(result, f"{samples} with {series(parts)}.")

"""A whole command in one module: the length of each row."""

from typing import Annotated

import numpy as np
from pydantic import Field

from bregdask._api.calling import call
from bregdask._api.command import SourceCommand
from bregdask._options import Traits
from bregdask._results.summaries.summary import of_variables
from bregdask._store import schema


class LengthsJob(SourceCommand):
    """Store the length of each row."""

    name = "lengths"
    example = "digits.csv --label digit --order 1 --out lengths.zarr"
    kinds = schema.register(lengths=schema.declare(length=("sample", "Norm of the row")))

    order: Annotated[int, Traits("P")] = Field(2, ge=1, description="Order of the norm.")

    def compute(self, data, context):
        length = np.linalg.norm(data["sources"]["features"].values, self.order, axis=1)
        return schema.build(self.kind, {"length": length})

    @staticmethod
    def summary(result, measure):
        return of_variables(
            result, f"The longest row has length {result['length'].values.max():g}."
        )


def lengths(x, *, order=2, out=None, **options):
    return call(LengthsJob, locals(), x="sources")

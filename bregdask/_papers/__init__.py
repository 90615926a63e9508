"""The tables and figures of Gunay, Akbas and Cetin, made again through the public functions."""

from typing import Literal

from pydantic import Field

from bregdask._errors import InputError
from bregdask._monitor import Monitor
from bregdask._options import Options


class Experiment(Options):
    """Rerun an experiment of the paper on surface-normal measures."""

    experiment: Literal["gesture", "textures", "figures"] = Field(
        description="Table 1, Table 2, or Figures 1 to 3."
    )
    source: str | None = Field(None, description="The gesture CSV, or the folder of textures.")
    out: str = Field(description="The folder to write into.")

    def preflight(self) -> None:
        import fsspec

        filesystem, path = fsspec.url_to_fs(self.source or "")
        if self.experiment != "figures" and not (self.source and filesystem.exists(path)):
            raise InputError(
                f"{self.source} does not exist. Give the {self.experiment} data's path."
            )

    def run(self, monitor: Monitor) -> str:
        """Write the experiment's files, and return the text to print."""
        from bregdask._papers import drawings, tables

        self.preflight()
        if self.experiment == "figures":
            return drawings.figures(self.out, monitor)
        table = tables.gesture if self.experiment == "gesture" else tables.textures
        return table(str(self.source), self.out, monitor)

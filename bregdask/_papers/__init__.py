"""The tables and figures of Gunay, Akbas and Cetin, made again through the public functions."""

from typing import Literal

from pydantic import Field

from bregdask._errors import InputError, option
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
        self.preflight()
        self._write({})  # so that a bad path costs no computing
        if self.experiment == "figures":
            from bregdask._papers.drawings import figures

            text, files = monitor.stage("Draw the figures", figures)
        else:
            from bregdask._papers import tables

            text, files = getattr(tables, self.experiment)(self.source, monitor)
        self._write(files)
        return f"{text}\n\nWrote {', '.join(files)} to {self.out.rstrip('/')}"

    def _write(self, files: dict[str, bytes]) -> None:
        """Other files in the folder are left alone. A table is known by its first line."""
        import fsspec

        from bregdask._store.plain_files import PNG_MARK, write_own

        filesystem, path = fsspec.url_to_fs(self.out)
        try:
            filesystem.makedirs(path, exist_ok=True)
            for name, content in files.items():
                mark = PNG_MARK if name.endswith(".png") else content.splitlines()[0]
                write_own(f"{self.out.rstrip('/')}/{name}", content, mark)
        except OSError as error:
            raise InputError(
                f"Cannot write to the folder {self.out.rstrip('/')}: {error.strerror or error}. "
                f"Choose another {option('out')}."
            ) from None

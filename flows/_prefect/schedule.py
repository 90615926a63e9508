"""When a served job runs: the schedule's keys in a jobs file."""

import re
from datetime import UTC, datetime, timedelta
from typing import Self
from zoneinfo import available_timezones

from cronsim import CronSim, CronSimError
from pydantic import Field, field_validator, model_validator

from bregdask._interface import Options, suggest

_UNITS = {
    "seconds": "s sec second seconds",
    "minutes": "m min minute minutes",
    "hours": "h hour hours",
    "days": "d day days",
    "weeks": "w week weeks",
}
_SHORTEST, _LONGEST = timedelta(seconds=1), timedelta(days=366)


class Schedule(Options):
    cron: str | None = Field(None, description='Five cron fields, such as "0 2 * * *".')
    interval: timedelta | None = Field(None, description='Seconds, or such as "15m" or "6h".')
    timezone: str = Field("UTC", description='An IANA name, such as "Europe/Amsterdam".')

    @field_validator("cron")
    @classmethod
    def _five_fields_that_fire(cls, cron: str) -> str:
        # Cron dialects disagree on whether a sixth field, the seconds, comes first or last.
        try:
            if len(cron.split()) != 5:
                raise CronSimError("it needs five fields")
            if re.search(r"LW|\wL\b(?<!JUL)", cron.upper()):
                raise CronSimError("the last weekday is not supported")
            next(CronSim(cron, datetime.now(UTC)))
        except (CronSimError, StopIteration) as error:
            raise ValueError(
                f"{cron!r} is no cron schedule: {str(error).lower() or 'it never fires'}. "
                'Give minute, hour, day, month and weekday, such as "0 2 * * *"'
            ) from None
        return " ".join(cron.split())

    @field_validator("interval", mode="before")
    @classmethod
    def _number_and_unit(cls, value: object) -> timedelta:
        if found := re.fullmatch(r"\s*(\d{1,9}(?:\.\d+)?)\s*([a-z]*)\s*", str(value)):
            for unit, spellings in _UNITS.items():
                if (found[2] or "s") in spellings.split():
                    seconds = float(found[1]) * timedelta(**{unit: 1}).total_seconds()
                    if _SHORTEST.total_seconds() <= seconds <= _LONGEST.total_seconds():
                        return timedelta(seconds=seconds)
        raise ValueError(
            f"{str(value)!r} is no interval from a second to a year. "
            'Give seconds, or a number and a unit such as "15m", "6h" or "1d"'
        )

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, zone: str) -> str:
        zones = sorted(available_timezones())
        if zone not in zones:
            raise ValueError(f"{zone!r} is no IANA time zone. {suggest(zone, zones)}".rstrip("."))
        return zone

    @model_validator(mode="after")
    def _cron_or_interval(self) -> Self:
        if (self.cron is None) == (self.interval is None):
            raise ValueError('Give either cron, such as "0 2 * * *", or interval, such as "6h"')
        return self

    def __str__(self) -> str:
        when = f"at {self.cron}" if self.cron else f"every {self.interval}"
        return f"{when} ({self.timezone})"

"""When a served job runs. The times come from the code that Prefect's scheduler runs."""

import asyncio
import re
from datetime import datetime, timedelta
from typing import Any, Self
from zoneinfo import ZoneInfo, available_timezones

from pydantic import Field, field_validator, model_validator

from bregdask._interface import Options, suggest

_UNITS = {
    "seconds": "s sec second seconds",
    "minutes": "m min minute minutes",
    "hours": "h hour hours",
    "days": "d day days",
    "weeks": "w week weeks",
}
_FIELDS = ("minute", "hour", "day", "month", "weekday")
_SHORTEST, _LONGEST = timedelta(seconds=1), timedelta(days=366)


class Schedule(Options):
    cron: str | None = Field(None, description='Five cron fields, such as "0 2 * * *".')
    interval: timedelta | None = Field(None, description='Seconds, or such as "15m" or "6h".')
    timezone: str = Field("UTC", description='An IANA name, such as "Europe/Amsterdam".')

    @field_validator("cron")
    @classmethod
    def _five_fields_that_fire(cls, cron: str) -> str:
        if fault := _cron_fault(cron.split()):
            raise ValueError(
                f"{cron!r} is no cron schedule: {fault}. "
                'Give minute, hour, day, month and weekday, such as "0 2 * * *"'
            )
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

    @property
    def anchor(self) -> datetime:
        """Intervals count from a Monday's midnight, so that a restart does not shift the runs."""
        return datetime(2024, 1, 1, tzinfo=ZoneInfo(self.timezone))

    def next_times(self, count: int, start: datetime | None = None) -> list[datetime]:
        from prefect.server.schemas.schedules import CronSchedule, IntervalSchedule

        anchor: Any = self.anchor
        schedule: Any = (
            IntervalSchedule(interval=self.interval, anchor_date=anchor, timezone=self.timezone)
            if self.interval
            else CronSchedule(cron=str(self.cron), timezone=self.timezone)
        )
        times = asyncio.run(schedule.get_dates(count, start))
        return [time.astimezone(ZoneInfo(self.timezone)) for time in times]

    def __str__(self) -> str:
        when = f"at {self.cron}" if self.cron else f"every {self.interval}"
        return f"{when} ({self.timezone})"


def _cron_fault(fields: list[str]) -> str | None:
    # Cron dialects disagree on whether a sixth field, the seconds, comes first or last.
    if len(fields) != len(_FIELDS):
        return "it needs five fields"
    if _fires(fields):
        return None
    for at, name in enumerate(_FIELDS):
        if not _fires(["*"] * at + [fields[at]] + ["*"] * (len(fields) - at - 1)):
            return f"bad {name} {fields[at]!r}"
    return "Prefect finds no day for it"


def _fires(fields: list[str]) -> bool:
    try:
        return bool(Schedule.model_construct(cron=" ".join(fields)).next_times(1))
    except ValueError:
        return False

"""The profile of each column of a sample."""

from dataclasses import replace
from typing import Self

from llp_core.encoding.kinds import Profile
from pipelines.drafting.sampling import Sample


class Column(Profile):
    @classmethod
    def of(cls, name: str, sample: Sample) -> Self:
        """A sample holds text, so the type comes from the file."""
        layout = sample.layout
        column = cls.read(name, sample.columns[name], layout.dates, layout.decimal, sample.key)
        types = (
            dict(zip(dict(layout.positions), layout.types, strict=False))
            if layout.format == "parquet"
            else {}
        )
        return replace(column, arrow_type=types.get(name, ""))

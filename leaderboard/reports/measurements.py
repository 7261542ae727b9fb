"""A table that a profiling command has measured, stored as JSON so that a Markdown page can embed it."""

from pydantic import BaseModel, Field

from vadbench.leaderboard.reports import markdown
from vadbench.leaderboard.reports.formats import TableRow


class Measurements(BaseModel):
    """The formatted cells of each row, and a note that is printed below them."""

    lines: list[TableRow] = Field(min_length=1)
    note: str

    def format_markdown(self) -> str:
        """Return the table and its note as Markdown."""
        return f"{markdown.format_table(self.lines)}\n\n{markdown.escape_text(self.note)}"

"""What a user can say about a file that the file does not say itself."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class FileOptions:
    timezone: str | None = None
    """`--timezone`: the IANA name or offset for times without a zone. None is UTC."""
    meter_id: str | None = None
    """`--meter-id`: the meter, where no column gives one. None is the file's name."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """`--map COLUMN=FIELD`. The field `ignore` leaves a column out."""
    date_order: str | None = None
    """`--date-order`: `dmy`, `mdy` or `ymd`, for dates such as 01/02/2024."""
    decimal: str | None = None
    """`--decimal`: `.` or `,`, for numbers such as 1,234."""
    encoding: str | None = None
    """`--encoding`: such as `gbk` or `windows-1252`."""
    repeated_hour: str | None = None
    """`--repeated-hour`: `first` or `second`, for a local time that the rows cannot place."""
    sheet: str | None = None
    """`--sheet-name`: the worksheet, where several hold data."""
    label_task: str | None = None
    """`--label-task`: the task of labels, where no column gives one."""

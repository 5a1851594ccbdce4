"""What JSON arrays and JSON Lines have in common."""

import json
from codecs import BOM_UTF8
from typing import Any, BinaryIO

from larf_dagster.data.formats.base import Record
from larf_dagster.errors import RowError


class JsonText:
    def parse(self, record: Record) -> dict[str, Any]:
        try:
            value = json.loads(record.raw.decode().strip())
        except UnicodeDecodeError as error:
            raise RowError("not UTF-8 text: save the file as UTF-8") from error
        except json.JSONDecodeError as error:
            cause = error.msg.removesuffix(" at").removesuffix(" starting")
            raise RowError(f"not valid JSON: {cause} at character {error.pos + 1}") from error
        except (RecursionError, ValueError) as error:
            raise RowError("not usable JSON: nested too deeply, or a number is too long") from error
        if not isinstance(value, dict):
            raise RowError("not a JSON object")
        return value


def skip_byte_order_mark(file: BinaryIO) -> bytes:
    """Move past the mark and return it, or nothing if the file has none."""
    mark = BOM_UTF8 if file.read(len(BOM_UTF8)) == BOM_UTF8 else b""
    file.seek(len(mark))
    return mark

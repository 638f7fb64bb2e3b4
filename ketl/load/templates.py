"""Names that a setting makes from a file's meta, such as "sales_{year}"."""

from pathlib import PurePosixPath
from string import Formatter

from ketl.errors import LoadError
from ketl.files import CachedFile, workbook_of
from ketl.settings import suggest


def is_template(text: str) -> bool:
    """Whether its braces match, and each pair holds a name."""
    try:
        fields = [field for _, field, _, _ in Formatter().parse(text)]
    except ValueError:
        return False
    return not any(field == "" or (field and field.isdigit()) for field in fields)


def fields_of(template: str) -> set[str]:
    parsed = Formatter().parse(template) if is_template(template) else ()
    return {field for _, field, _, _ in parsed if field}


def needs_members(template: str, file: CachedFile) -> bool:
    """Whether the tables of an archive or a workbook depend on what it holds."""
    return bool(fields_of(template) & {"name", "stem", "folder", "sheet"} - file.meta.keys())


def child_name(table: str, path: str) -> str:
    return f"{table}_{path.replace('.', '_')}"


def _path_fields(file: CachedFile) -> dict[str, str]:
    folder = PurePosixPath(workbook_of(file).member or file.path).parent.name
    return {"name": file.name, "stem": PurePosixPath(file.name).stem, "folder": folder}


def table_name(template: str, file: CachedFile) -> str:
    values: dict[str, object] = {}
    if "{" in template:
        values = _path_fields(file) | {k: v for k, v in file.meta.items() if v is not None}
    try:
        table = template.format_map(values)
    except KeyError as error:
        missing = str(error.args[0])
        raise LoadError(
            f"{file.label}: table {template!r} needs {missing!r} in file.meta, which a "
            f"source's `pattern` can supply. {suggest(missing, values)}"
        ) from None
    except (ValueError, TypeError, AttributeError, IndexError) as error:
        raise LoadError(
            f"{file.label}: its meta does not fit table {template!r}: {error}"
        ) from None
    if not table or table.lower().startswith("_ketl_"):
        raise LoadError(
            f"{file.label}: a table cannot be called {table!r}. Give it a name that is not "
            "empty and does not start with _ketl_."
        )
    return table

"""Workbooks: xlsx, xlsb, xls and ods."""

from ketl.formats.excel.reader import read
from ketl.formats.excel.workbook import chosen_sheets

__all__ = ["chosen_sheets", "read"]

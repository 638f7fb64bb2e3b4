"""Workbooks: xlsx, xlsb, xls and ods."""

from ketl.formats.excel.reader import read
from ketl.formats.excel.workbook import sheet_names

__all__ = ["read", "sheet_names"]

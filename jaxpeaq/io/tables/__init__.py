"""CSV and workbook input, and CSV output."""

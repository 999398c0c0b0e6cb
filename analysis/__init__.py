"""Attribution, figures and tables from plain tables of times."""

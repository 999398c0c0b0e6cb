"""Figures, sized for one or two columns of a paper. Only this package imports a plotting library."""

"""Decides whether a cell computes the right result.

`family.py` compares a family's cell with its reference. `launcher.py` compares a launcher's cell with the
baseline, and the other modules serve it. They share these words:

work        what is timed: the function that a launcher returns (an *operation*), or else its one launch
leftovers   what a tensor from torch.empty holds. The gate fills it with NaN and huge values.
last place  the distance from a float to the next one of its type: one ulp
nudge       a random change of each float input by about one last place
move        how far a nudge changes an element of a result
unit        a type's unit roundoff: the largest relative error of one rounding
draw        one call of a random function, such as torch.randn, in the launcher
got, want   a cell's result and the *right* one, which is the baseline's or a reference's. In code that
            compares them, `ours` belongs to the cell and `theirs` to the right result.
"""

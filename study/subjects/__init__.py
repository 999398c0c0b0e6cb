"""The kinds of subject that a study can have. `protocol.py` says what each must offer.

A launcher's cell passes through these modules, in this order:

launcher.py        lists the cells, and turns their verdicts into records
cell_runs.py       starts a process for each cell, and sends it requests
worker.py          answers those, in the cell's process
cell_run.py        calls, checks and times the cell there
cell_code.py       makes one watched call of the user's code
later_call.py      checks the calls that are timed
timing_batches.py  on a card, times the cell in further processes

`study.gate` defines the words work, leftovers, nudge and draw. These modules add:

watched call  a call of the launcher and its work, in which we record every launch and torch operation
later call    a call of an operation on tensors that it has run on before, as every timed call is
new values    other random values, written into the inputs to show that a later call computes its result
odd inputs    values that the launcher never makes, such as large or negative ones
"""

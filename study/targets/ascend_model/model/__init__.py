"""The timing model: final IR (`ir`), run to hardware events (`trace`), priced on the pipes (`estimate`)."""

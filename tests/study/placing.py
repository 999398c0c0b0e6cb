from study.targets.memory import place


def place_all(plan, inputs):
    return {buffer.name: place(buffer, inputs[buffer.name]) for buffer in plan.buffers}

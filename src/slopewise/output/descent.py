"""The summary's words on gradient descent and networks."""

from slopewise.findings import counted, listing
from slopewise.model.record import Record
from slopewise.output.layout import number


def cost_name(record: Record) -> str:
    name = "mean cross-entropy" if record.loss.classifies else record.loss.cost_name
    return name + " plus the penalty" * (record.penalty is not None)


def descent_lines(record: Record) -> list[str]:
    if (descent := record.descent) is None:
        return []
    lines = []
    if record.hidden:
        layers = "One hidden layer" if len(record.hidden) == 1 else "Hidden layers"
        widths = listing([len(layer) for layer in record.hidden])
        weights = counted(sum(layer.size for layer in record.layers), "weight")
        lines.append(f"{layers} of {widths} SiLU units on scaled inputs, {weights} in all.")
    rows = "on all rows" if descent.batch_size is None else f"in batches of {descent.batch_size:,}"
    momentum = f" and momentum {descent.momentum:g}" if descent.momentum else ""
    # A network that stops by itself cuts its step on the way.
    step = f"a {'first ' * bool(record.hidden)}step of {descent.lr:g}"
    lines.append(f"{counted(len(descent.history) - 1, 'epoch')} {rows}, with {step}{momentum}.")
    first, last = (number(value, 6 if value < 1e4 else 4) for value in descent.history[[0, -1]])
    change = f"stayed at {first}" if first == last else f"went from {first} to {last}"
    return [*lines, f"The cost ({cost_name(record)}) {change}."]

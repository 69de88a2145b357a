"""The training and validation loss of each head of an ensemble."""

import io
from collections.abc import Mapping

import matplotlib
from matplotlib.figure import Figure

from detectors.ensemble.heads import Curve

PANELS_ACROSS = 3


@matplotlib.rc_context({"text.parse_math": False})  # names are the user's, and may hold a $
def loss_plot(curves: Mapping[str, Curve]) -> bytes:
    across, down = min(len(curves), PANELS_ACROSS), -(-len(curves) // PANELS_ACROSS)
    figure = Figure(figsize=(4.5 * across, 3.2 * down), layout="constrained")
    for place, (name, curve) in enumerate(curves.items(), start=1):
        axes = figure.add_subplot(down, across, place, title=name[-45:], xlabel="pass over the data", ylabel="log loss")
        for column, label in enumerate(("training", "validation")):
            axes.plot(range(1, len(curve) + 1), [losses[column] for losses in curve], label=label)
        axes.legend(frameon=False)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=120)
    return image.getvalue()

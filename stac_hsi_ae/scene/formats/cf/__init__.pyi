from .choice import choose_variables
from .cube import Cube, arrange, read_samples
from .grid import swath_control_points
from .metadata import describe
from .variable import Variable, Variables

__all__ = [
    "Cube",
    "Variable",
    "Variables",
    "arrange",
    "choose_variables",
    "describe",
    "read_samples",
    "swath_control_points",
]

"""The tables and figures of Gunay, Akbas and Cetin, made again through the public functions.

Each function writes its files into the folder `out` and returns the text to print.
"""

from bregdask._reproduce.drawings import figures
from bregdask._reproduce.tables import gesture, textures

__all__ = ["figures", "gesture", "textures"]

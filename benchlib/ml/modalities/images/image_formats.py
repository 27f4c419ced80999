"""Importing this imports Pillow's decoders, which every worker would otherwise do on the clock."""

from PIL import Image

# Pillow tries formats in the order of their import. Without preinit, JPEG and PNG come after dozens of others.
Image.preinit()
Image.init()

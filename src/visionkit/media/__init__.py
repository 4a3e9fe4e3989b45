"""Finding, reading and writing files. Images are RGB uint8 arrays (H, W, 3), and sizes are (width, height)."""

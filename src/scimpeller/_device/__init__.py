"""What runs on a GPU in place of a CPU kernel, in torch, and how work is sized to its memory."""

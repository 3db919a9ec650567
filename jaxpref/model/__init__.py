"""The traceable networks. Feature maps are [clips, frames, mel bins, channels], with a valid frame count per clip."""

"""What belongs to CNTK alone: its dialect, its switches and BrainScript."""

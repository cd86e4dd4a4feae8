"""The parts of ``restore``: what an Item holds, where its files go, and what they may replace."""

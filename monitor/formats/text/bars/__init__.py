"""Progress bars: which one is training's, and the steps and losses that it shows."""
